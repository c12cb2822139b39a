package export

import (
	"slices"

	"graft.sh/graft/internal/kube/shape"
)

// From 1.37 on, the API server cannot turn a map or a list that is a part of object into JSON. So a patch copies
// the items that stay, and spells out every other value from its leaves.

// difference gives the JSON Patch from the object as it arrived to the object as the rules have left it.
func (m *mutation) difference() code {
	var patches []code
	for _, part := range []string{"metadata", "spec"} {
		holder := m.now.at(part)
		var others []string
		for _, field := range m.fieldsWrittenIn(part) {
			if s := holder.at(field).shape; s.Kind == shape.List && s.Elem.Kind == shape.Struct {
				patches = append(patches, m.patchOfList(part, field))
			} else {
				others = append(others, field)
			}
		}
		if others != nil {
			patches = append(patches, patchOfFields(holder, m.object.at(part), quote("/"+part+"/"), others))
		}
	}
	if patches == nil && slices.ContainsFunc(m.entries, func(e *ledgerEntry) bool { return e.mayFail }) && m.now.code != m.object.code {
		// It is always empty, but runs the rules, which may fail.
		return patchOfFields(m.now.at("metadata"), m.object.at("metadata"), "'/metadata/'", []string{"labels"})
	}
	if m.marks {
		return choose("'refusal' in "+m.now.code, m.mark(), join(patches, " + "))
	}
	return join(patches, " + ")
}

func patchOfFields(now, before place, pointer code, fields []string) code {
	return codef("%s.filter(field, %s[?field] != %s[?field]).map(field, %s)", quoteAll(fields...), now.code, before.code,
		patchOfField(now, pointer, "field", fields))
}

// patchOfField gives the operation for a field that has changed. That is one of some fields.
func patchOfField(holder place, pointer, field code, fields []string) code {
	levels := -1
	for _, name := range fields {
		levels = max(levels, levelsOf(fieldOf(holder.shape, name)))
	}
	return choose(field+" in "+holder.code,
		codef("JSONPatch{op: 'add', path: %s + %s, value: %s}", pointer, field, spelledOut(codef("%s[%s]", holder.code, field), levels)),
		codef("JSONPatch{op: 'remove', path: %s + %s}", pointer, field))
}

// patchOfList puts the old list aside, and builds the new one. A container that stays is known by its name, and is
// then patched. To copy also keeps a number above 2^53, which the server would turn into text; people write "forever" so.
func (m *mutation) patchOfList(part, field string) code {
	list, pointer := m.now.at(part, field), "/"+part+"/"+field
	at, aside, item := quote(pointer), quote(pointer+"-before"), list.item("e")
	sources := code("items.map(e, old.indexOf(e))")
	steps := []code{
		codef("(size(old) == 0 ? [] : [JSONPatch{op: 'move', from: %s, path: %s}])", at, aside),
		codef("[JSONPatch{op: 'add', path: %s, value: []}]", at),
		codef("items.transformList(i, e, %s)", choose("from[i] < 0",
			codef("JSONPatch{op: 'add', path: %s, value: %s}", quote(pointer+"/-"), spelledOut("e", levelsOf(item.shape))),
			codef("JSONPatch{op: 'copy', from: %s + string(from[i]), path: %s}", quote(pointer+"-before/"), quote(pointer+"/-")))),
		codef("(size(old) == 0 ? [] : [JSONPatch{op: 'remove', path: %s}])", aside),
	}
	if item.shape.Type == "Container" {
		sources = let("names", "old.map(e, string(e.name))", "items.map(e, names.indexOf(string(e.name)))")
		for _, name := range m.fieldsWrittenIn(part, field, anyStep) {
			steps = append(steps, codef("items.transformList(i, e, from[i] >= 0 && e[?%s] != old[from[i]][?%[1]s], %s)", quote(name),
				patchOfField(item, quote(pointer+"/")+" + string(i) + '/'", quote(name), []string{name})))
		}
	}
	return let("old", dyn(m.object.at(part, field).or("[]")), let("items", dyn(list.or("[]")),
		choose("items == old", "[]", let("from", sources, join(steps, " + ")))))
}

// levelsOf returns how deep maps may lie within each other in a value. It is 0 for a list of texts, and -1 for a text.
func levelsOf(s *shape.Shape) int {
	switch s.Kind {
	case shape.List:
		return max(levelsOf(s.Elem), 0)
	case shape.Map:
		return 1 + max(levelsOf(s.Elem), 0)
	case shape.Struct:
		levels := 1 // a newer field may be a map
		for _, name := range s.FieldNames() {
			levels = max(levels, levelsOf(s.Field(name)))
		}
		return 1 + levels
	default:
		return -1
	}
}

// spelledOut returns a copy of a value that shares only its leaves with it. No list of Kubernetes holds lists.
func spelledOut(value code, levels int) code {
	if levels < 0 {
		return value
	}
	copied := code("type(v) == list ? dyn(v.map(w, w)) : v")
	for range levels {
		each := codef("(type(v) == list ? v : [v]).map(w, type(w) == map ? dyn(w.transformMap(k, v, %s)) : w)", copied)
		copied = choose("type(v) != map && type(v) != list", "v", dyn(let("copies", each, "type(v) == list ? dyn(copies) : copies[0]")))
	}
	return let("v", dyn(value), copied)
}
