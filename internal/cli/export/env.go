package export

import (
	"slices"
	"strings"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/merge"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/shape"
)

// The kubelet expands $(NAME) only from earlier variables, so their order matters.

// mergeVariable is mergeItem for env. Earlier are the variables before it in the fragment.
func (m merger) mergeVariable(stored place, earlier []*wanted, w *wanted) code {
	list := stored.holding(value{code: "so_far"})
	item, group := itemIn(list, w), m.withOverrides(w)
	added := group + " + so_far"
	if !m.First {
		at := codef("(so_far.map(e, %s) + [true]).indexOf(true)", refersTo("e.?value.orValue('')", w.at("name")))
		added = let("at", at, codef("so_far.transformList(i, e, i < at, e) + %s + so_far.transformList(i, e, i >= at, e)", group))
	}
	var step code
	if m.Append {
		m.noteWhole(item.path, w, write{})
		step = m.appendToVariable(mergeSame(item, sameItem(list.shape, item, w), item.code, added), item, w)
	} else {
		step = m.mergeItem(list, w, added)
	}
	if needed := m.needs(stored, earlier, w); needed != nil {
		step = let("merged", dyn(step), choose("merged == so_far", "so_far", dyn(m.hoist(stored, needed, w))))
	}
	return step
}

// withOverrides lists a new variable, and a reference to each item of envFrom that may supply it.
func (m merger) withOverrides(w *wanted) code {
	alone, name := listOf(dyn(w.literal())), w.at("name").leaf
	if m.Overwrite || m.sources == absent {
		return alone
	}
	const prefix = "source.?prefix.orValue('')"
	key := codef("%s.substring(size(%s))", name, prefix)
	mayHave := and(codef("%s.startsWith(%s)", name, prefix),
		let("key", key, codef("key.matches(%s) && key != '.' && !key.startsWith('..')", quote(merge.KeyPattern))))
	reference := codef("{has(source.configMapRef) ? 'configMapKeyRef' : 'secretKeyRef': "+
		"{'name': dyn(source.?configMapRef.or(source.?secretRef).?name.orValue('')), 'key': dyn(%s), 'optional': dyn(true)}}", key)
	overrides := codef("%s.map(source, %s, dyn({'name': dyn(%s), 'valueFrom': dyn(%s)}))", m.sources.or("[]"), mayHave, name, reference)
	if m.Append && w.at("value").known().Str() != "" {
		return let("overrides", overrides, choose("size(overrides) == 0", alone, codef("[dyn({'name': %s})] + overrides", name)))
	}
	return (alone + " + " + overrides).atom()
}

// appendToVariable is given a list that has the variable. It appends to the last of that name or, if only the kubelet
// knows that one's value, to a repeat.
func (m merger) appendToVariable(list code, item place, w *wanted) code {
	variable, name := item.holding(value{code: "variable"}), w.at("name").leaf
	longer := m.appendWords(variable, w)
	if longer == variable.code {
		return list
	}
	repeat := codef("{'name': dyn(%s), 'value': dyn('$(' + %[1]s + ')')}", name)
	const repeats = "has(vars[last].valueFrom) && (size(same) > 1 || " +
		"!vars[last].valueFrom.exists(kind, reference, reference.?optional.orValue(false)))"
	edited := codef("vars.transformList(i, e, i < last || (repeats && i == last), e) + [%s] + vars.transformList(i, e, i > last, e)",
		dyn(longer))
	return let("vars", dyn(list), let("same", codef("vars.transformList(i, e, e.name == %s, i)", name), let("last", "same.max()",
		let("repeats", repeats, let("variable", choose("repeats", dyn(repeat), "dyn(vars[last])"), edited)))))
}

func refersTo(text code, name *wanted) code {
	if name.constant != nil {
		return codef("%s.contains(%s)", text, quote("$("+name.constant.Str()+")"))
	}
	return codef("%s.contains('$(' + %s + ')')", text, name.leaf)
}

// needs returns those of some variables that another may refer to.
func (m merger) needs(env place, earlier []*wanted, w *wanted) (needed []*wanted) {
	text := w.at("value")
	if !mayRefer(text, "") {
		return nil
	}
	if m.First {
		m.refuse("it puts first a variable that may refer to another as $(NAME)")
	}
	if other := m.earlierWriter(env.path, func(w write) bool {
		return !w.sidecar && !w.removes && len(w.path) > len(env.path) && mayRefer(text, strings.Trim(w.path[len(env.path)], anyStep))
	}); other != "" {
		m.refuse("a variable may refer as $(NAME) to one that rule %q writes; make them one rule", other)
	}
	for _, other := range earlier {
		if !mayRefer(text, other.at("name").known().Str()) {
			continue
		}
		if mayRefer(other.at("value"), "") || m.Append {
			m.refuse("its variables may refer to each other as $(NAME), in a way that the export cannot put in order")
		}
		needed = append(needed, other)
	}
	return needed
}

// mayRefer reports whether a text may hold $(NAME). With no name, it asks about any.
func mayRefer(text *wanted, name string) bool {
	reference := "$("
	if name != "" {
		reference += name + ")"
	}
	if text == nil || text.text == nil {
		return strings.Contains(text.known().Str(), reference)
	}
	literals, expressions := text.text.Parts()
	return strings.Contains(strings.Join(literals, ""), "$") || slices.ContainsFunc(expressions, mayGiveADollar)
}

// mayGiveADollar is false for an expression that reads only names and labels, which can hold none.
func mayGiveADollar(e *expr.Expr) bool {
	isFreeText := func(read []string) bool {
		if len(read) > 0 && read[0] == "metadata" {
			read = read[1:]
		}
		return len(read) == 0 || !slices.Contains([]string{"name", "generateName", "namespace", "labels"}, read[0])
	}
	return strings.ContainsAny(e.Source(), `$\`) || e.Uses(expr.Variables) || e.Uses(expr.Item) || e.Uses(expr.OldObject) ||
		slices.ContainsFunc(slices.Concat(e.Reads(expr.Object), e.Reads(expr.NamespaceObject), e.Reads(expr.Request),
			e.Reads(expr.Container)), isFreeText)
}

// hoist moves the needed variables that the rule has added in front of the one that it has just written.
func (m merger) hoist(before place, needed []*wanted, w *wanted) code {
	var isNeeded []code
	for _, other := range needed {
		isNeeded = append(isNeeded, and("e.name == "+other.at("name").leaf, refersTo(w.at("value").leaf, other.at("name"))))
	}
	moves := and("i > at", or(isNeeded...), not("e in "+before.or("[]")))
	written := codef("merged.transformList(i, e, e.name == %s && optional.of(e) != so_far[?i], i)", w.at("name").leaf)
	if m.Overwrite {
		written += ".max()"
	} else {
		written += ".min()" // the others refer to envFrom
	}
	return let("at", written, join([]code{
		"merged.transformList(i, e, i < at, e)",
		codef("merged.transformList(i, e, %s, e)", moves),
		codef("merged.transformList(i, e, %s, e)", and("i >= at", not(moves))),
	}, " + "))
}

// appendWords returns a variable with the words that its text lacks.
func (m merger) appendWords(variable place, w *wanted) code {
	if w.at("value") != nil && w.at("value").constant == nil {
		m.refuse("the words that it appends to a variable come from an expression")
	}
	text := &shape.Shape{Kind: shape.String}
	var words []*wanted
	for _, word := range merge.Words(w.at("value").known().Str(), m.Separator) {
		words = append(words, &wanted{shape: text, leaf: quote(word), constant: jsontree.Text(word), kept: yes})
	}
	if w.at("valueFrom") != nil || words == nil {
		return variable.code
	}
	separator := quote(m.Separator)
	split := codef("text.split(%s).map(word, word.trim()).filter(word, word != '')", separator)
	if m.Separator == " " {
		split = `text.findAll('[^\\s\\v\\x85\\p{Z}]+')`
	}
	missing := m.missing(place{value{code: "words"}, variable.path, &shape.Shape{Kind: shape.List, Elem: text}}, words)
	joined := codef("(text.endsWith(%s) ? text : text + %s) + more", separator, separator)
	if m.First {
		joined = codef("more + (text.startsWith(%s) ? text : %s + text)", separator, separator)
	}
	longer := variable.with(change{"value", value{code: choose("text == ''", "more", joined)}})
	return let("text", variable.at("value").or("''"),
		let("more", let("words", split, missing.atom()+".join("+separator+")"),
			choose(or("more == ''", variable.at("valueFrom").exists()), variable.code, dyn(longer))))
}
