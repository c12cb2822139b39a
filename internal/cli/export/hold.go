package export

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/shape"
)

// This file is [apiserver.Hold], for the parts of a Pod that one rule writes. A rule may only restore what it did
// to the stored Pod, which a manifest that is applied again lacks.

// A touched is a part of the object that a rule writes in.
type touched struct {
	inside  map[string]*touched
	removed bool
}

func (t *touched) at(key string) *touched {
	if t.inside == nil {
		t.inside = map[string]*touched{}
	}
	if t.inside[key] == nil {
		t.inside[key] = &touched{}
	}
	return t.inside[key]
}

func (t *touched) add(p path, s *shape.Shape, w write) {
	switch {
	case len(p) > 0 && p[0] == membership:
	case len(p) == 0:
		t.removed = t.removed || w.removes
		if w.replaces {
			for _, name := range s.FieldNames() {
				t.at(name).removed = true
			}
			t.at(anyStep).removed = true
		}
	case s.Kind == shape.List, s.Kind == shape.Map:
		t.at(anyStep).add(p[1:], s.Elem, w)
	default:
		for key := range strings.SplitSeq(p[0], "|") {
			t.at(key).add(p[1:], fieldOf(s, key), w)
		}
	}
}

// A dispute is one part of the object as the rules have made it, as it was submitted and as it is stored.
type dispute struct {
	result, submitted, stored place
	// limit is the stored limit or limits, if the part is a request or the requests.
	limit *place
}

func (d dispute) at(key string) dispute {
	inner := dispute{result: d.result.at(key), submitted: d.submitted.at(key), stored: d.stored.at(key)}
	if key == "requests" {
		inner.limit = new(d.stored.at("limits"))
	}
	return inner
}

func (m *mutation) hold() {
	var spec touched
	for _, w := range m.present().writes {
		if w.path[0] == "spec" {
			spec.add(w.path[1:], shape.PodSpec(), w)
		}
	}
	if spec.inside == nil {
		return
	}
	if m.changesKeys() {
		m.refuse("it changes the keys of a list's items, also on an UPDATE; %s", onlyCreate)
	}
	if _, isImages := m.rule.Action.(*engine.Images); isImages {
		return // it has left alone the images that the update does not change
	}
	d := dispute{result: m.spec(), submitted: m.object.at("spec"), stored: m.oldObject().at("spec")}
	var changes []change
	for _, key := range slices.Sorted(maps.Keys(spec.inside)) {
		kept := d.submitted.at(key).value
		if apiserver.IsFixed(m.target.Resource, "spec", key) {
			kept = held(d.at(key), spec.inside[key])
		}
		changes = append(changes, change{key, kept})
	}
	m.advance("held", m.isSpecOpen(), m.now.with(change{"spec", value{code: d.result.with(changes...)}}))
}

// changesKeys reports whether a rule with each may give an item the key of another.
func (m *mutation) changesKeys() bool {
	keys := []string{"name"}
	if m.rule.EachItem != nil {
		keys = m.rule.EachItem.Shape.Keys
	}
	return m.rule.HasEach() && slices.ContainsFunc(m.rule.Action.Writes(), func(field string) bool { return slices.Contains(keys, field) })
}

func held(d dispute, t *touched) value {
	result, submitted, stored := d.result.opt(), d.submitted.opt(), d.stored.opt()
	settled := heldInside(d, t)
	if t.removed {
		refilled := or(not(d.stored.exists()), d.stored.must()+" in [dyn(''), dyn(0)]", isRefilled(d.stored.shape, d.stored.must()))
		if d.limit != nil {
			refilled = or(refilled, stored+" == "+d.limit.opt())
		}
		settled = either(d.result.exists(), settled, either(refilled, d.stored.value, d.submitted.value))
	}
	return either(or(result+" == "+submitted, submitted+" == "+stored), d.submitted.value,
		either(not(d.submitted.exists()), d.stored.value, settled))
}

// heldInside is for a part that both the rules and the user have changed.
func heldInside(d dispute, t *touched) value {
	switch s := d.result.shape; {
	case t.inside == nil || (s.Kind != shape.Struct && t.inside[anyStep] == nil):
		return d.result.value
	case s.Kind == shape.List:
		return value{code: heldList(d, t.inside[anyStep])}
	case s.Kind == shape.Map:
		member := func(p place) place { return place{value{p.or("{}") + "[?key]", true}, p.path.to(anyStep), s.Elem} }
		inner := dispute{result: member(d.result), submitted: member(d.submitted), stored: member(d.stored)}
		if d.limit != nil {
			inner.limit = new(member(*d.limit))
		}
		keys := codef("(%s.map(key, key) + %s.filter(key, !(key in %s)))", d.result.must(), d.submitted.must(), d.result.must())
		return value{code: codef("%s.transformMapEntry(i, key, {?key: %s})", keys, held(inner, t.inside[anyStep]).entry())}
	case s.Kind != shape.Struct:
		return d.result.value
	}
	var changes []change
	for _, key := range slices.Sorted(maps.Keys(t.inside)) {
		if key != anyStep {
			changes = append(changes, change{key, held(d.at(key), t.inside[key])})
		}
	}
	return value{code: d.result.with(changes...)}
}

func heldList(d dispute, t *touched) code {
	s, depth := d.result.shape, len(d.result.path)
	name := func(what string) code { return code(fmt.Sprint(what, depth)) }
	result, submitted, stored := d.result.must(), d.submitted.must(), d.stored.or("[]")
	item := d.result.item(name("result"))
	inner := dispute{
		result: item, submitted: item.holding(value{name("submitted"), true}), stored: item.holding(value{name("stored"), true}),
	}
	keyed, at := s.Keys != nil || s.ByValue, name("at")
	// find gives the counterpart in one list of an item of another.
	find := func(list, own code) code {
		isSame := sameKey(s, item.holding(value{code: "e"}), item)
		switch {
		case !keyed:
			return list + "[?" + at + "]"
		case s.Elem.Type == "EnvVar": // a name can repeat
			return codef("%s.filter(e, %s)[?size(%s.transformList(j, e, j < %s && %[2]s, j))]", list, isSame, own, at)
		default:
			return codef("%s.filter(e, %s)[?0]", list, isSame)
		}
	}
	one := let(name("submitted"), find(submitted, result),
		let(name("stored"), find(stored, result), held(inner, &touched{inside: t.inside}).opt()))
	list := codef("%s.transformList(%s, %s, %s).filter(e, e.hasValue()).map(e, e.value())", result, at, item.code, one)
	if !keyed {
		return choose(codef("size(%s) == size(%s) && size(%s) == size(%s)", result, submitted, result, stored), dyn(list), result)
	}
	if t.removed {
		list += codef(" + %s.transformList(%s, %s, !%s.hasValue() && %s.hasValue(), %[3]s)",
			submitted, at, item.code, find(result, submitted), find(stored, submitted))
	}
	isStored := codef("size(held) == size(%s) && held.all(%s, %s, %s == %s)", stored, at, item.code, find(stored, "held"), item.opt())
	return let("held", dyn(list), choose(isStored, dyn(stored), "held"))
}

// sameKey is [apiserver.SameItem], for two items of objects.
func sameKey(list *shape.Shape, a, b place) code {
	if list.ByValue {
		return a.code + " == " + b.code
	}
	var terms []code
	for _, key := range list.Keys {
		if key == "mountPath" {
			return cleanPath(a.at(key)) + " == " + cleanPath(b.at(key))
		}
		terms = append(terms, orDefault(a.at(key))+" == "+orDefault(b.at(key)))
	}
	return and(terms...)
}
