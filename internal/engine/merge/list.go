package merge

import (
	"fmt"
	"iter"
	"path"
	"slices"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/shape"
)

// A keyedList is a list whose items have a natural key. It may not exist yet.
type keyedList struct {
	parent *jsontree.Node
	field  string
	shape  *shape.Shape

	// These are an index, so that a fragment with many items need not search the list for each.
	// positions maps an item's name to where it is, and referred has the variables that some $(NAME)
	// uses. While they are nil there is no index, and the list is searched.
	positions map[string][]int
	referred  map[string]bool
}

func (m *Merger) mergeList(parent, wanted *jsontree.Node, s *shape.Shape) {
	l := keyedList{parent: parent, field: wanted.Key(), shape: s}
	for i, item := range wanted.Items() {
		if l.positions == nil && i < len(wanted.Items())-1 {
			l.index()
		}
		var same []int
		for at := range l.candidates(item) {
			if apiserver.SameItem(s, l.items()[at], item) {
				same = append(same, at)
			}
		}
		if m.Append && l.field == "env" && same != nil {
			m.appendToVariable(&l, same, item)
			continue
		}
		// A key can repeat, as in env, where the last one counts. So visit them all.
		replaced := -1
		for _, at := range same {
			if m.mergeItem(&l, at, item) {
				replaced = at
			}
		}
		switch {
		case same == nil:
			m.addItem(&l, item)
			if l.field == "env" {
				m.noteFileVariable(&l, item)
				m.yieldToSources(&l, item)
			}
		case replaced >= 0 && l.field == "volumeMounts":
			l.dropRepeats(item)
		case replaced >= 0 && l.field == "env" && references(item) != nil:
			hoistNeeded(parent.Get(l.field), replaced)
			l.positions, l.referred = nil, nil
		}
	}
}

func (m *Merger) mergeItem(l *keyedList, at int, wanted *jsontree.Node) (replaced bool) {
	stored, s := l.items()[at], l.shape.Item()
	// A custom resource's schema is not known, so its items are replaced whole. Only containers are
	// merged.
	whole := s.Whole || (l.shape.Kind == shape.Any && !l.holdsContainers())
	switch {
	case l.shape.ByValue:
	case !whole && stored.Kind() == jsontree.Object:
		m.Merge(stored, wanted, s)
	case m.Overwrite && !apiserver.Stores(s, stored, wanted):
		stored.Remove()
		l.parent.Get(l.field).Insert(at, wanted)
		l.note(wanted, at)
		return true
	case s.Type == "Volume" && !apiserver.Stores(s, stored, wanted):
		m.Warnings = append(m.Warnings, fmt.Sprintf("left out volume %q: the Pod has another of that name", wanted.Get("name").Str()))
	case s.Type == "VolumeMount" && !jsontree.Equal(stored.Get("name"), wanted.Get("name")):
		at := wanted.Get("mountPath").Str()
		m.Warnings = append(m.Warnings, fmt.Sprintf("left out the mount at %q: another volume is mounted there", at))
	}
	return false
}

// dropRepeats keeps only the first item with a key. If a rule has respelt a mount's path, a manifest
// that is applied again brings the old spelling back beside it.
func (l *keyedList) dropRepeats(key *jsontree.Node) {
	same := slices.DeleteFunc(slices.Clone(l.items()), func(item *jsontree.Node) bool { return !apiserver.SameItem(l.shape, item, key) })
	for _, repeat := range same[1:] {
		repeat.Remove()
		l.positions, l.referred = nil, nil
	}
}

func (l *keyedList) holdsContainers() bool {
	return l.field == pod.Regular || l.field == pod.Init || l.field == pod.Ephemeral
}

func (l *keyedList) items() []*jsontree.Node { return l.parent.Get(l.field).Items() }

func (m *Merger) addItem(l *keyedList, item *jsontree.Node) {
	switch {
	case l.holdsContainers() && !item.Get("image").Exists():
		// The fragment amends a container that this Pod does not have.
	// Merge into an empty container, to leave out the fields that this list's containers cannot have.
	case l.holdsContainers():
		container := m.place(l.parent, l.field, jsontree.Literal("{}"))
		m.Merge(container, item, l.shape.Item())
		m.noteAdded(container, l.shape.Item())
		l.notePlaced(container)
	case l.field == "env" && len(l.items()) > 0 && m.First:
		m.Front.putVariable(l.parent.Get(l.field), item)
		l.positions, l.referred = nil, nil
	case l.field == "env" && len(l.items()) > 0 && (l.referred == nil || l.referred[item.Get("name").Str()]):
		insertVariable(l.parent.Get(l.field), item)
		l.positions, l.referred = nil, nil
	case l.field == "envFrom" && m.Mode == (Mode{}) && len(l.items()) > 0:
		// A later source overrides an earlier one, so a default goes before the user's.
		at := slices.IndexFunc(l.items(), func(other *jsontree.Node) bool { return !other.Added() })
		if at < 0 {
			at = len(l.items())
		}
		l.parent.Get(l.field).Insert(at, item)
		l.positions, l.referred = nil, nil
	default:
		added := m.place(l.parent, l.field, item)
		m.noteAdded(added, l.shape.Item())
		l.notePlaced(added)
	}
}

// place adds an item to the list that is parent's member key, and returns the copy.
func (m *Merger) place(parent *jsontree.Node, key string, item *jsontree.Node) *jsontree.Node {
	if m.First {
		return m.Front.Put(parent, key, item)
	}
	return parent.Append(key, item)
}

// notePlaced keeps the index in step with a new item. One that is not the last has moved the others.
func (l *keyedList) notePlaced(item *jsontree.Node) {
	if last := len(l.items()) - 1; l.items()[last] == item {
		l.note(item, last)
	} else {
		l.positions, l.referred = nil, nil
	}
}

func (l *keyedList) index() {
	l.positions = make(map[string][]int, len(l.items()))
	l.referred = map[string]bool{}
	for at, item := range l.items() {
		l.note(item, at)
	}
}

// note keeps the index, if there is one, in step with an item that was written.
func (l *keyedList) note(item *jsontree.Node, at int) {
	if l.positions == nil {
		return
	}
	if name := l.nameOf(item); !slices.Contains(l.positions[name], at) {
		l.positions[name] = append(l.positions[name], at)
	}
	for _, name := range references(item) {
		l.referred[name] = true
	}
}

// nameOf returns the name under which an item is indexed. Items with the same key have the same name,
// but so may others, so a candidate must still be compared.
func (l *keyedList) nameOf(item *jsontree.Node) string {
	if l.shape.ByValue {
		return item.Str()
	}
	return path.Clean(item.Get(l.shape.Keys[0]).Str()) // a mountPath may end in a slash
}

// candidates gives the positions that may hold an item with wanted's key.
func (l *keyedList) candidates(wanted *jsontree.Node) iter.Seq[int] {
	return func(yield func(int) bool) {
		if l.positions != nil {
			slices.Values(l.positions[l.nameOf(wanted)])(yield)
			return
		}
		for at := 0; at < len(l.items()); at++ {
			if !yield(at) {
				return
			}
		}
	}
}
