package export

import (
	"fmt"
	"slices"
	"strings"

	"graft.sh/graft/internal/engine/merge"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/shape"
)

// mergeList merges one item after another. Each step knows the list so far as list.
func (m merger) mergeList(stored place, w *wanted) value {
	field := stored.path[len(stored.path)-1]
	list := stored.holding(value{code: "so_far"})
	toFront := m.First
	if field == "envFrom" && m.Mode == (merge.Mode{}) {
		// A later source overrides an earlier one, so a default goes before the user's.
		toFront = true
		if other := m.earlierWriter(stored.path, notSidecar); other != "" {
			m.refuse("it gives defaults for envFrom, which rule %q changes too; make them one rule", other)
		}
	}
	if m.First {
		m.noteFirst(stored.path)
	}
	var steps []code
	for i, item := range w.kids {
		isKnown := func(key string) bool { return item.at(key) == nil || item.at(key).constant != nil }
		if toFront && len(w.kids) > 1 && slices.ContainsFunc(w.shape.Keys, func(key string) bool { return !isKnown(key) }) {
			m.refuse("it puts several items first in %s, and their keys are expressions", stored.path)
		}
		var step code
		switch field {
		case "env":
			step = m.mergeVariable(stored, w.kids[:i], item)
		case pod.Regular, pod.Init, pod.Ephemeral:
			step = m.mergeContainer(list, item, toFront)
		default:
			step = m.mergeItem(list, item, placed(item.literal(), toFront))
		}
		steps = append(steps, choose(item.present().unless(len(w.kids) == 1), dyn(step), "so_far"))
	}
	if toFront {
		slices.Reverse(steps)
	}
	merged := pipe("so_far", dyn(stored.or("[]")), steps...)
	if stored.shape.Elem.Type == "Container" && stored.optional {
		return value{codef("optional.ofNonZeroValue(%s)", dyn(merged)), true}
	}
	return value{code: merged}
}

func placed(item code, toFront bool) code {
	if toFront {
		return listOf(dyn(item)) + " + so_far"
	}
	return "so_far + " + listOf(dyn(item))
}

// mergeContainer adds a container only if it has an image. Otherwise it amends one that is there.
func (m merger) mergeContainer(list place, w *wanted, toFront bool) code {
	item, name := itemIn(list, w), w.at("name")
	m.noteRead(item.path.to(membership), inEach)
	merged := m.mergeInto(item, w.without("name"))
	if w.at("image") == nil {
		return mergeSame(item, sameItem(list.shape, item, w), merged, "so_far")
	}
	if name.constant == nil || w.at("image").kept != yes || (!m.Overwrite && w.at("resources") != nil) {
		m.refuse("it may add to %s a container that has resources, or whose name or image is not known; use sidecar", list.path)
	}
	added := placed(m.mergeInto(item.holding(absent), w.without()), toFront)
	m.noteWrite(write{path: item.path, sidecar: true})
	m.noteRefilled(item.path, w)
	if !m.Overwrite {
		added = choose(isNamed(containersOf(m.spec()), name.leaf), "so_far", added)
		for _, field := range []string{"name", "volumeMounts", "resources"} {
			m.noteWrite(write{path: item.path.to(field), tentative: true, whole: true, derived: true})
		}
	}
	return mergeSame(item, sameItem(list.shape, item, w), merged, added)
}

// unless gives true in place of a condition that is known to hold.
func (c code) unless(isKnown bool) code {
	if isKnown {
		return yes
	}
	return c
}

// itemIn returns the place of the items that have a wanted one's key.
func itemIn(list place, w *wanted) place {
	item := list.item(code(fmt.Sprint("e", len(list.path))))
	item.path[len(item.path)-1] = w.step(list.shape)
	return item
}

// mergeItem returns the list with one item merged in. Added is the list to give if that item is new.
func (m merger) mergeItem(list place, w *wanted, added code) code {
	item, s := itemIn(list, w), list.shape
	same := sameItem(s, item, w)
	m.noteWhole(item.path, w, write{replaces: m.Overwrite && w.shape.Whole})
	m.noteWrite(write{path: item.path.to(membership), whole: true})
	merged := item.code
	switch {
	case s.ByValue:
	case !w.shape.Whole:
		merged = m.mergeInto(item, w.without(s.Keys...))
	case m.Overwrite && w.shape.Type == "VolumeMount":
		return let("same", codef("so_far.map(%s, %s)", item.code, same), choose("!(true in same)", added,
			choose(codef("so_far.all(i, %s, %s)", item.code, or("!same[i]", stores(item, w))), "so_far",
				codef("so_far.transformList(i, e, !same[i] || i == same.indexOf(true), same[i] ? %s : e)", dyn(w.literal())))))
	case m.Overwrite:
		merged = replacement(item, w)
	}
	return mergeSame(item, same, merged, added)
}

func replacement(item place, w *wanted) code {
	if isPlain(w) {
		return w.literal()
	}
	return choose(stores(item, w), item.code, dyn(w.literal()))
}

func mergeSame(item place, same, merged, added code) code {
	found := code("so_far")
	if merged != item.code {
		found = codef("so_far.map(%s, %s)", item.code, choose(same, dyn(merged), item.code))
	}
	if added == "so_far" {
		return found
	}
	return choose(codef("so_far.exists(%s, %s)", item.code, same), found, added)
}

// appendItems adds to a list that has no key, and is there.
func (m merger) appendItems(stored place, w *wanted) code {
	missing := m.missing(stored.holding(value{code: stored.must()}), w.kids)
	if m.First {
		return missing + " + " + stored.must()
	}
	return stored.must() + " + " + missing
}

// missing gives the phrases of some items that a list lacks, as one list.
func (m merger) missing(list place, items []*wanted) code {
	for _, item := range items {
		isAlone := len(items) == 1
		if !isAlone && (item.present() != yes || (item.text != nil && item.start() == "")) {
			m.refuse("an expression decides which items of %s belong together; start its text with a literal", list.path)
		}
	}
	var parts []code
	phrases := merge.Phrases(items, (*wanted).start)
	for i, phrase := range phrases {
		if slices.ContainsFunc(phrases[:i], func(earlier []*wanted) bool {
			return len(earlier) >= len(phrase) && slices.EqualFunc(earlier[:len(phrase)], phrase, mayBeEqual)
		}) {
			m.refuse("it may append the same item to %s twice", list.path)
		}
		var literals, matches []code
		for offset, item := range phrase {
			at := list.item("e")
			if offset > 0 {
				at.code = codef("%s[i + %s]", list.code, number(offset))
			}
			literals, matches = append(literals, dyn(item.literal())), append(matches, stores(at, item))
		}
		isThere := codef("%s.exists(e, %s)", list.code, matches[0])
		if len(phrase) > 1 {
			fits := codef("i + %s <= size(%s)", number(len(phrase)), list.code)
			isThere = codef("%s.exists(i, e, %s)", list.code, and(append([]code{fits}, matches...)...))
		}
		parts = append(parts, choose(isThere, "[]", listOf(literals...)).atom())
	}
	return join(parts, " + ")
}

// start returns as much of a text as is known.
func (w *wanted) start() string {
	if w.text == nil {
		return w.constant.Str()
	}
	literals, _ := w.text.Parts()
	return literals[0]
}

func mayBeEqual(a, b *wanted) bool {
	switch {
	case a.shape.Kind == shape.Quantity:
		return true
	case a.text != nil || b.text != nil:
		return strings.HasPrefix(a.start(), b.start()) || strings.HasPrefix(b.start(), a.start())
	case a.shape.Kind == shape.List:
		return slices.EqualFunc(a.kids, b.kids, mayBeEqual)
	case a.kids == nil || b.kids == nil:
		return a.leaf == b.leaf
	default:
		return !slices.ContainsFunc(a.kids, func(kid *wanted) bool { return b.at(kid.key) != nil && !mayBeEqual(kid, b.at(kid.key)) })
	}
}
