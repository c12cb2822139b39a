package engine

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/shape"
)

// A Path leads from a value to any number of values inside it, as does
// spec.containers[*].env[name=DEBUG]. The empty path, written ".", leads to the value itself.
type Path struct {
	Steps []Step
	// Shape describes what the path leads to.
	Shape *shape.Shape
}

// A Step is one of three: a member (.Key), every item of a list ([*], with Items
// set), or the items whose member has a value ([Key=Value], with all three set).
type Step struct {
	Items      bool
	Key, Value string
	// Computed, if set, takes the place of a member's Key, or of the items' Value.
	Computed *expr.Text
	// Prefix is set if the step takes every member whose key starts with that text.
	Prefix bool
}

// First returns the first key of the path, or "" for the empty path.
func (p Path) First() string {
	if len(p.Steps) == 0 {
		return ""
	}
	return p.Steps[0].Key
}

// IsNested reports whether a path, which may be nil, goes through the items of a list.
func (p *Path) IsNested() bool {
	return p != nil && slices.ContainsFunc(p.Steps, func(step Step) bool { return step.Items })
}

// IsForDebugging reports whether a path leads from a Pod to its debug containers, or into them.
func (p Path) IsForDebugging() bool { return slices.Equal(p.keys(), []string{"spec", pod.Ephemeral}) }

// last returns the last key of the path.
func (p Path) last() string {
	for _, step := range slices.Backward(p.Steps) {
		if !step.Items {
			return step.Key
		}
	}
	return ""
}

// keys returns those of the path as far as its first list.
func (p Path) keys() (keys []string) {
	for _, step := range p.Steps {
		if step.Items {
			break
		}
		keys = append(keys, step.Key)
	}
	return keys
}

// Find returns the values that a path with no expression leads to.
func (p Path) Find(start *jsontree.Node) []*jsontree.Node {
	found, _ := p.Search(start, nil) // only an expression can fail
	return found
}

// Search returns the values that the path leads to.
func (p Path) Search(start *jsontree.Node, vars *expr.Vars) ([]*jsontree.Node, error) {
	found := []*jsontree.Node{start}
	for _, step := range p.Steps {
		matches, err := step.matcher(vars)
		if err != nil {
			return nil, err
		}
		var next []*jsontree.Node
		for _, node := range found {
			next = step.follow(next, node, matches)
		}
		found = next
	}
	return found, nil
}

// matcher returns a test of keys or values, or nil if they need only equal the step's own.
// An expression gives one text, a list of them, or none.
func (s Step) matcher(vars *expr.Vars) (func(string) bool, error) {
	if s.Computed == nil && !s.Prefix {
		return nil, nil
	}
	texts := []string{s.Key}
	if s.Computed != nil {
		value, err := s.Computed.Value(vars)
		if err != nil {
			return nil, err
		}
		texts = spellings(value)
	}
	if !s.Prefix {
		return sets.New(texts...).Has, nil
	}
	return func(key string) bool {
		// An expression that comes out empty is taken for no prefix, and not for one that all keys have.
		return slices.ContainsFunc(texts, func(prefix string) bool {
			return strings.HasPrefix(key, prefix) && (prefix != "" || s.Computed == nil)
		})
	}, nil
}

func (s Step) follow(found []*jsontree.Node, from *jsontree.Node, matches func(string) bool) []*jsontree.Node {
	switch {
	case s.Items:
		if matches == nil {
			matches = func(value string) bool { return value == s.Value }
		}
		for _, item := range from.Items() {
			if value := item.Get(s.Key); s.Key == "" || (value.Exists() && matches(spelling(value))) {
				found = append(found, item)
			}
		}
	case matches == nil:
		if member := from.Get(s.Key); member != nil {
			found = append(found, member)
		}
	case from.Kind() == jsontree.Object:
		for _, member := range from.Children() {
			if matches(member.Key()) {
				found = append(found, member)
			}
		}
	}
	return found
}

func spelling(value *jsontree.Node) string {
	if value.Kind() == jsontree.String {
		return value.Str()
	}
	return value.JSON()
}

func spellings(value *jsontree.Node) (texts []string) {
	if value.Exists() && value.Kind() != jsontree.Array {
		return []string{spelling(value)}
	}
	for _, item := range value.Items() {
		texts = append(texts, spelling(item))
	}
	return texts
}
