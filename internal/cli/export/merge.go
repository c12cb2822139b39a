package export

import (
	"slices"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/merge"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/shape"
)

// A merger writes in CEL what package merge does.
type merger struct {
	*mutation
	merge.Mode
	// sources is the envFrom beside the env that is being merged.
	sources value
	// volumes are those that the same fragment gives the Pod.
	volumes *wanted
}

func (m *mutation) merge(action *engine.Merge, target place) code {
	r := &rendering{mutation: m}
	if m.rule.HasEach() {
		r.item = target
	}
	w, merger := r.render(action.Fragment, "", action.Shape), merger{mutation: m, Mode: action.Mode}
	if !m.rule.HasEach() {
		for _, part := range w.kids {
			part.drop(not(m.isOpen(part.key)))
		}
	} else if target.shape.Type != "Container" {
		merger.dropConflicts(target, w)
	}
	return r.around(merger.mergeInto(target, w), target.code)
}

// mergeInto returns the map at a place, with the members of a wanted one.
func (m merger) mergeInto(target place, w *wanted) code {
	m.sources = target.at("envFrom").value
	if target.shape.Type == "PodSpec" {
		m.volumes = w.at("volumes")
	}
	d := &draft{merger: m, target: target, wanted: w}
	d.fit(merge.Safeguards(target.shape))
	var changes []change
	oneOf := target.shape.OneOf
	for _, kid := range w.kids {
		var rivals []string
		if slices.Contains(oneOf, kid.key) {
			rivals = slices.DeleteFunc(slices.Clone(oneOf), func(name string) bool { return name == kid.key })
		}
		for _, name := range rivals {
			switch rival := target.at(name); {
			case w.at(name) != nil:
				m.refuse("it gives both %s and %s, which exclude each other", kid.key, name)
			case m.Overwrite:
				m.noteWrite(write{path: rival.path, removes: true})
				changes = append(changes, change{name, either(kid.present(), absent, rival.value)})
			default:
				kid.drop(m.look(rival).exists())
			}
		}
		stored := target.at(kid.key)
		changes = append(changes, change{kid.key, either(kid.present(), m.member(stored, kid), stored.value)})
	}
	return d.around(target.with(changes...))
}

// member returns the new value of a place, given that the wanted part is present.
func (m merger) member(stored place, w *wanted) value {
	s := w.shape
	isList, isMap := s.Kind == shape.List, s.Kind == shape.Struct || s.Kind == shape.Map
	switch {
	case w.present() == no, isList && w.kids == nil && (s.Keys != nil || s.ByValue):
		return stored.value
	case isList && (s.Keys != nil || s.ByValue):
		return m.mergeList(stored, w)
	case isMap && w.kids != nil && !s.Whole && (m.Overwrite || s.Type != "LabelSelector"):
		m.noteRefilled(stored.path, w)
		return value{code: m.mergeInto(stored, w)}
	}
	replaces := m.Overwrite && (!isMap || s.Whole)
	m.noteWhole(stored.path, w, write{replaces: replaces && (isList || isMap)})
	literal := value{code: w.literal()}
	added := either(w.isDropped(), absent, literal)
	switch {
	case isList && m.Append && w.kids != nil:
		return either(stored.exists(), value{code: m.appendItems(stored, w)}, added)
	case replaces && (isPlain(w) || (w.kids == nil && s.Kind != shape.Quantity)):
		return either(or(stored.exists(), not(w.isDropped())), literal, absent)
	case replaces:
		return either(stored.exists(), either(stores(stored, w), value{code: stored.must()}, literal), added)
	case added == absent:
		return stored.value
	case added == literal:
		return value{code: stored.or(literal.code)}
	default:
		return value{codef("%s.or(%s)", stored.opt(), added.code), true}
	}
}

// noteWhole notes the write of a value and of all its parts.
func (m merger) noteWhole(at path, w *wanted, how write) {
	if w.shape.Kind == shape.List && m.First {
		m.noteFirst(at)
	}
	if w.kids == nil || w.shape.Kind == shape.List || w.shape.Whole || how.replaces {
		how.path = at
		m.noteWrite(how)
	}
	m.noteRefilled(at, w)
	for _, kid := range w.kids {
		step := kid.key
		if w.shape.Kind == shape.List {
			step = kid.step(w.shape)
		}
		m.noteWhole(at.to(step), kid, write{whole: true, replaces: how.replaces && (kid.kids != nil || kid.shape.Kind == shape.Struct)})
	}
}

// noteRefilled notes the defaults that a struct will get, if the rule is what creates it.
func (m merger) noteRefilled(at path, w *wanted) {
	if w.shape.Type == "PodSpec" {
		return
	}
	for _, name := range w.shape.FieldNames() {
		if constant, varies := apiserver.DefaultOf(w.shape.Field(name)); (constant != "" || varies) && w.at(name) == nil {
			m.present().refilled = append(m.present().refilled, at.to(name))
		}
	}
	if w.at("limits") != nil {
		m.present().refilled = append(m.present().refilled, at.to("requests"))
	}
}

// noteFirst refuses a second rule that puts items first. Those would go behind the first rule's, and a list
// does not show which those are. Sidecars know each other by name.
func (m merger) noteFirst(list path) {
	isSidecar := m.present().addsSidecar()
	isRival := func(w write) bool { return w.first && len(w.path) == len(list)+1 && (!isSidecar || !w.sidecar) }
	if other := m.earlierWriter(list, isRival); other != "" {
		m.refuse("it puts items first in %s, as rule %q does; make them one rule", list, other)
	}
	m.noteWrite(write{path: list.to(membership), first: true, whole: true, sidecar: isSidecar})
}
