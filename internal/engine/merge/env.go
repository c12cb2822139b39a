package merge

import (
	"slices"
	"strings"

	"graft.sh/graft/internal/jsontree"
)

// insertVariable adds a variable to env. The kubelet expands $(NAME) only from
// earlier variables, so it goes before the first one that refers to it.
func insertVariable(env, variable *jsontree.Node) {
	name := variable.Get("name").Str()
	at := slices.IndexFunc(env.Items(), func(other *jsontree.Node) bool { return refersTo(other, name) })
	if at < 0 {
		at = len(env.Items())
	}
	env.Insert(at, variable)
	hoistNeeded(env, at)
}

// noteFileVariable has a new variable checked for conflicts if it needs a volume. No other can have one.
func (m *Merger) noteFileVariable(l *keyedList, variable *jsontree.Node) {
	if variable.At("valueFrom", "fileKeyRef").Exists() {
		m.noteAdded(l.parent.Get(l.field).Find("name", variable.Get("name").Str()), l.shape.Item())
	}
}

// putVariable adds a variable as near the front of env as it can go: behind those that it refers to,
// and before any that refers to it.
func (f Front) putVariable(env, variable *jsontree.Node) {
	at, name, needed := f.End(env), variable.Get("name").Str(), references(variable)
	for i, other := range env.Items() {
		if refersTo(other, name) {
			at = min(at, i)
			break
		}
		if slices.Contains(needed, other.Get("name").Str()) {
			at = max(at, i+1)
		}
	}
	added := env.Insert(at, variable)
	f[added] = at <= f.End(env) // one that had to go behind the user's draws no others after it
	hoistNeeded(env, at)
}

// hoistNeeded moves the variables that env[at] refers to, directly or through others, in front of it,
// so that the kubelet can expand them. It moves only variables that rules added; the user's own keep
// their order.
func hoistNeeded(env *jsontree.Node, at int) {
	moving := []*jsontree.Node{env.Items()[at]}
	for _, other := range slices.Backward(slices.Clone(env.Items()[at+1:])) {
		needed := func(mover *jsontree.Node) bool { return refersTo(mover, other.Get("name").Str()) }
		if other.Added() && slices.ContainsFunc(moving, needed) {
			moving = append(moving, other)
			other.Remove()
		}
	}
	for _, mover := range moving[1:] {
		env.Insert(at, mover)
	}
}

func refersTo(variable *jsontree.Node, name string) bool {
	return slices.Contains(references(variable), name)
}

// references returns each NAME that a variable's value holds as $(NAME).
func references(variable *jsontree.Node) (names []string) {
	for rest := variable.Get("value").Str(); ; {
		before, after, closed := strings.Cut(rest, ")")
		if !closed {
			return names
		}
		if start := strings.LastIndex(before, "$("); start >= 0 {
			names = append(names, before[start+2:])
		}
		rest = after
	}
}
