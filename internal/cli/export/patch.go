package export

import "slices"

// difference gives the JSON Patch from the object as it arrived to the object as the rules have left it.
func (m *mutation) difference() code {
	var patches []code
	for _, part := range []string{"metadata", "spec"} {
		fields := m.fieldsWrittenIn(part)
		if at := slices.Index(fields, tolerations); at >= 0 {
			fields = slices.Delete(fields, at, at+1)
			patches = append(patches, m.patchOfTolerations())
		}
		if len(fields) > 0 {
			patches = append(patches, m.patchOf(part, fields))
		}
	}
	if patches == nil && slices.ContainsFunc(m.entries, func(e *ledgerEntry) bool { return e.mayFail }) && m.now.code != m.object.code {
		return m.patchOf("metadata", []string{"labels"}) // it is always empty, but runs the rules, which may fail
	}
	return join(patches, " + ")
}

func (m *mutation) patchOf(part string, fields []string) code {
	now, before, pointer := m.now.at(part).code, m.object.at(part).code, quote("/"+part+"/")+" + field"
	return codef("%s.filter(field, %s[?field] != %s[?field]).map(field, %s)", quoteAll(fields...), now, before,
		choose("field in "+now, codef("JSONPatch{op: 'add', path: %s, value: %s[field]}", pointer, now),
			codef("JSONPatch{op: 'remove', path: %s}", pointer)))
}

const tolerations = "tolerations"

// patchOfTolerations builds the new list behind the old one, and then removes that. It copies the items that stay,
// because the API server turns a number above 2^53 in a patch into text, and people write "forever" as such a number.
func (m *mutation) patchOfTolerations() code {
	const (
		start  = "JSONPatch{op: 'add', path: '/spec/tolerations', value: []}"
		keep   = "JSONPatch{op: 'copy', from: '/spec/tolerations/' + string(old.indexOf(e)), path: '/spec/tolerations/-'}"
		add    = "JSONPatch{op: 'add', path: '/spec/tolerations/-', value: e}"
		remove = "JSONPatch{op: 'remove', path: '/spec/tolerations/0'}"
	)
	now := m.spec().at(tolerations).or("[]")
	steps := codef("(old == [] ? [%s] : []) + %s.map(e, %s) + old.map(e, %s)", start, now, choose("e in old", keep, add), remove)
	return let("old", m.object.at("spec", tolerations).or("[]"), choose(now+" == old", "[]", steps))
}
