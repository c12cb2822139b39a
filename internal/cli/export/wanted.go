package export

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/fragment"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/shape"
)

// A wanted is a fragment, or a part of one. The nil wanted is a part that the fragment does not have.
type wanted struct {
	key   string
	shape *shape.Shape
	kids  []*wanted
	// leaf is the value of a part with no kids. Constant is that value too, if it is known.
	leaf     code
	constant *jsontree.Node
	// text is set for a leaf that has expressions in it.
	text *expr.Text
	// kept holds unless an expression gives no value, or a safeguard leaves the part out.
	kept code
}

func (w *wanted) at(keys ...string) *wanted {
	for _, key := range keys {
		at := slices.IndexFunc(w.items(), func(kid *wanted) bool { return kid.key == key })
		if at < 0 {
			return nil
		}
		w = w.kids[at]
	}
	return w
}

func (w *wanted) items() []*wanted {
	if w == nil {
		return nil
	}
	return w.kids
}

// without returns a copy that lacks some members.
func (w *wanted) without(keys ...string) *wanted {
	rest := *w
	rest.kids = nil
	for _, kid := range w.kids {
		if !slices.Contains(keys, kid.key) {
			rest.kids = append(rest.kids, kid.without())
		}
	}
	return &rest
}

// known returns the value of a constant leaf, or nil.
func (w *wanted) known() *jsontree.Node {
	if w == nil {
		return nil
	}
	return w.constant
}

// present holds if something is left of the part. A map or list that loses all its members goes too.
func (w *wanted) present() code {
	if w == nil {
		return no
	}
	if w.kids == nil {
		return w.kept
	}
	var kids []code
	for _, kid := range w.kids {
		kids = append(kids, kid.present())
	}
	return and(w.kept, or(kids...))
}

// drop leaves the part out when a condition holds.
func (w *wanted) drop(condition code) {
	if w != nil {
		w.kept = and(w.kept, not(condition))
	}
}

// value is the part, if it is present.
func (w *wanted) value() value {
	if w == nil {
		return absent
	}
	return either(w.present(), value{code: w.literal()}, absent)
}

// literal is the part, given that it is present.
func (w *wanted) literal() code {
	if w.kids == nil {
		return w.leaf
	}
	var members []change
	var items []code
	for _, kid := range w.kids {
		v := kid.value()
		if len(w.kids) == 1 {
			v = value{code: kid.literal()}
		}
		members = append(members, change{kid.key, v})
		switch {
		case v.optional:
			items = append(items, "?"+v.code.atom())
		case len(w.kids) == 1:
			items = append(items, v.code)
		default:
			items = append(items, dyn(v.code))
		}
	}
	if w.isAllText() {
		return w.plainLiteral()
	}
	if w.shape.Kind == shape.List {
		return listOf(items...)
	}
	return mapOf(members)
}

func (w *wanted) isAllText() bool {
	return !slices.ContainsFunc(w.kids, func(kid *wanted) bool {
		return kid.constant.Kind() != jsontree.String || kid.kept != yes || kid.leaf[0] != '\''
	})
}

func (w *wanted) plainLiteral() code {
	var parts []code
	for _, kid := range w.kids {
		if w.shape.Kind == shape.List {
			parts = append(parts, kid.leaf)
		} else {
			parts = append(parts, quote(kid.key)+": "+kid.leaf)
		}
	}
	if w.shape.Kind == shape.List {
		return listOf(parts...)
	}
	return "{" + join(parts, ", ") + "}"
}

// is holds if the part is present, and has a value.
func (w *wanted) is(v code) code {
	switch {
	case w == nil, w.constant != nil && w.leaf != v:
		return no
	case w.constant != nil:
		return w.present()
	default:
		return and(w.present(), w.leaf+" == "+v)
	}
}

// isDropped holds if the API server would treat the part as absent.
func (w *wanted) isDropped() code {
	switch {
	case w.kids != nil || !w.shape.OmitsZero:
		return no
	case w.constant == nil:
		return w.leaf + " == " + zeroOf(w.shape)
	case apiserver.Drops(w.shape, w.constant):
		return yes
	default:
		return no
	}
}

func zeroOf(s *shape.Shape) code {
	switch s.Kind {
	case shape.String:
		return "''"
	case shape.Bool:
		return no
	case shape.List:
		return "[]"
	case shape.Map, shape.Struct:
		return "{}"
	default:
		return "0"
	}
}

// step is the step of a path that leads to an item of a list.
func (w *wanted) step(list *shape.Shape) string {
	if list.Keys != nil && list.Keys[0] == "name" {
		if name := w.at("name").known().Str(); name != "" && !strings.ContainsAny(name, "*|") {
			return name
		}
	}
	if at := w.at("mountPath").known().Str(); at != "" && !strings.ContainsAny(at, "*|") {
		return cleaned(at)
	}
	return anyStep
}

// A rendering turns the fragments of one rule into wanteds.
type rendering struct {
	*mutation
	item place
	// prefix starts the name under which the inputs are known.
	prefix string
	// inputs are the values of the expressions. All are worked out first, so that any one's error is a fault.
	inputs []change
	// guards hold if they all have values.
	guards []code
}

// around gives code the values of the expressions. Unchanged is the result if the rule is skipped for a failure.
func (r *rendering) around(body, unchanged code) code {
	if r.inputs == nil {
		return body
	}
	body = let(code(r.prefix+"given"), dyn(mapOf(r.inputs)), body)
	if goesOn := r.tolerate(both(r.guards...)); goesOn != yes {
		return choose(goesOn, dyn(body), dyn(unchanged))
	}
	return body
}

func (r *rendering) render(f *fragment.Fragment, key string, s *shape.Shape) *wanted {
	if f.Constant() != nil {
		return r.constant(f.Constant(), key, s)
	}
	w := &wanted{key: key, shape: s, kept: yes}
	if w.text = f.Text(); w.text != nil {
		r.input(w)
		return w
	}
	keys, kids := f.Members()
	for i, kid := range kids {
		if keys == nil {
			item := r.render(kid, "", s.Item())
			if item.shape.Type != "Container" {
				item.requireAll(item)
			}
			w.kids = append(w.kids, item)
			continue
		}
		name, isConstant := keys[i].Constant()
		if !isConstant {
			r.refuse("the key of a map is an expression")
		}
		w.kids = append(w.kids, r.render(kid, name, fieldOf(s, name)))
	}
	return w
}

// requireAll leaves an item out if an expression in one of its fields gives no value.
func (w *wanted) requireAll(part *wanted) {
	if part.shape.Kind == shape.List {
		w.kept = and(w.kept, part.present())
		return
	}
	if part != w {
		w.kept, part.kept = and(w.kept, part.kept), yes
	}
	for _, kid := range part.kids {
		w.requireAll(kid)
	}
}

func (r *rendering) constant(n *jsontree.Node, key string, s *shape.Shape) *wanted {
	w := &wanted{key: key, shape: s, kept: yes}
	for _, kid := range n.Children() {
		if n.Kind() == jsontree.Array {
			w.kids = append(w.kids, r.constant(kid, "", s.Item()))
		} else {
			w.kids = append(w.kids, r.constant(kid, kid.Key(), fieldOf(s, kid.Key())))
		}
	}
	if number, _ := n.Int(); math.Abs(float64(number)) >= 1<<53 {
		r.refuse("the API server's patches cannot hold a number as large as %d", number)
	}
	if w.kids == nil {
		w.constant, w.leaf = n, scalarOf(n)
	}
	return w
}

func scalarOf(n *jsontree.Node) code {
	if n.Kind() == jsontree.String {
		return quote(n.Str())
	}
	return code(n.JSON())
}

func (r *rendering) input(w *wanted) {
	if slices.Contains([]shape.Kind{shape.Any, shape.Struct, shape.Map, shape.List}, w.shape.Kind) {
		r.refuse("an expression gives %s where only single values can be exported; write out its fields", w.shape.Kind)
	}
	t := r.scalar(w.text, view{object: r.now, item: r.item}, true)
	converted, isLegal := r.convert(t.shape.Kind, w)
	if isLegal != yes {
		converted = choose(isLegal, converted, r.fault(quote("that is not a legal value for "+w.key)))
		given := value{t.code, t.optional}
		t.mayFail, t.guard = true, both(t.guard, or(not(given.exists()), let("v", given.must(), isLegal)))
	}
	r.guards = append(r.guards, t.guard)
	r.noteExpression(t, inValue, r.item)

	input := change{fmt.Sprint("value", len(r.inputs)+1), value{t.code, t.optional}}
	switch {
	case t.optional:
		input.code = codef("%s.optMap(v, %s)", t.code.atom(), dyn(converted))
		w.kept = code("has(" + r.prefix + "given." + input.key + ")")
	case converted == "string(v)":
		input.code = codef("string(%s)", t.code)
	case converted != "v":
		input.code = let("v", t.code, converted)
	}
	r.inputs, w.leaf = append(r.inputs, input), code(r.prefix+"given."+input.key)
}

// convert is [shape.Shape.AppendScalar], for a value v of some kind.
func (r *rendering) convert(from shape.Kind, w *wanted) (converted, isLegal code) {
	to, v := w.shape, code("v")
	switch {
	case to.Kind == shape.String || (to.Kind == shape.Quantity && from != shape.Bool):
		if from != shape.String {
			v = "string(v)"
		}
	case to.Kind != from && (to.Kind != shape.IntOrString || from == shape.Bool):
		r.refuse("%s must be %s, and its expression gives %s", w.key, to.Kind, from)
	}
	switch {
	case to.Kind == shape.Quantity:
		return v, codef("isQuantity(%s)", v)
	case to.Format == shape.LabelValue:
		return v, codef("!format.labelValue().validate(%s).hasValue()", v)
	case to.Format == shape.DNSLabel:
		return v, codef("!format.dns1123Label().validate(%s).hasValue()", v)
	case to.Words != nil:
		return v, v + " in " + quoteAll(append([]string{""}, to.Words...)...)
	default:
		return v, yes
	}
}
