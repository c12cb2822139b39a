package rules

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/shape"
)

// A Path leads from a value to any number of values inside it, as does
// spec.containers[*].env[name=DEBUG]. The empty path, written ".", leads to the value itself.
type Path struct {
	steps []step
	// Shape describes what the path leads to.
	Shape *shape.Shape
}

// A step is one of three: a member (.key), every item of a list ([*], with items
// set), or the items whose member key has a value ([key=value], with all three set).
type step struct {
	items      bool
	key, value string
}

var (
	plainKey  = regexp.MustCompile(`^\.?([^.\[\]]+)`)
	quotedKey = regexp.MustCompile(`^\.?\[(?:"([^"]*)"|'([^']*)')\]`)
	selector  = regexp.MustCompile(`^\[(?:\*|(\w+)=(?:"([^"]*)"|'([^']*)'|([^\]]*)))\]`)
	index     = regexp.MustCompile(`^\[\d+\]`)
)

// parsePath reads a path that starts at a value of shape s.
func parsePath(text string, s *shape.Shape) (Path, error) {
	path := Path{Shape: s}
	if text == "" || strings.HasPrefix(text, "/") {
		return path, fmt.Errorf("%q is not a path; write one such as metadata.labels.team", text)
	}
	for rest := text; rest != "" && text != "."; {
		length, err := path.extend(rest)
		if err != nil {
			return path, fmt.Errorf("path %s: %w", text, err)
		}
		rest = rest[length:]
	}
	return path, nil
}

// extend adds the step that text starts with, and returns its length.
func (p *Path) extend(text string) (int, error) {
	if m := quotedKey.FindStringSubmatch(text); m != nil {
		return len(m[0]), p.member(m[1] + m[2])
	}
	if m := selector.FindStringSubmatch(text); m != nil {
		if err := p.Shape.Accepts(jsontree.Array); err != nil {
			return 0, err
		}
		if strings.Contains(m[4], "*") {
			return 0, errors.New("a value is compared whole; for a pattern, use each and when")
		}
		p.steps = append(p.steps, step{items: true, key: m[1], value: m[2] + m[3] + m[4]})
		p.Shape = p.Shape.Item()
		if m[1] == "" {
			return len(m[0]), nil
		}
		_, err := p.Shape.Member(m[1])
		return len(m[0]), err
	}
	switch m := plainKey.FindStringSubmatch(text); {
	case index.MatchString(text):
		return 0, errors.New("a position would mean another item on the next pass; choose items with [name=value] or [*]")
	case m == nil:
		return 0, fmt.Errorf(`expected a field, ["key"], [name=value] or [*] at %q`, text)
	case p.Shape.Kind == shape.Map: // a label's key may hold dots, and nothing can follow it
		return len(text), p.member(strings.TrimPrefix(text, "."))
	case p.Shape.Kind == shape.List:
		return 0, fmt.Errorf("%s is inside the items of a list; choose them with [name=value] or [*]", m[1])
	default:
		return len(m[0]), p.member(m[1])
	}
}

func (p *Path) member(key string) error {
	field, err := p.Shape.Member(key)
	if err == nil {
		p.steps = append(p.steps, step{key: key})
		p.Shape = field
	}
	return err
}

// First returns the first key of the path, or "" for the empty path.
func (p Path) First() string {
	if len(p.steps) == 0 {
		return ""
	}
	return p.steps[0].key
}

// last returns the last key of the path.
func (p Path) last() string {
	for _, step := range slices.Backward(p.steps) {
		if !step.items {
			return step.key
		}
	}
	return ""
}

// Find returns the values that the path leads to.
func (p Path) Find(start *jsontree.Node) []*jsontree.Node {
	found := []*jsontree.Node{start}
	for _, step := range p.steps {
		var next []*jsontree.Node
		for _, node := range found {
			if member := node.Get(step.key); !step.items && member != nil {
				next = append(next, member)
			}
			for _, item := range node.Items() {
				if step.items && (step.key == "" || spells(item.Get(step.key), step.value)) {
					next = append(next, item)
				}
			}
		}
		found = next
	}
	return found
}

func spells(value *jsontree.Node, text string) bool {
	if value.Kind() == jsontree.String {
		return value.Str() == text
	}
	return value.Exists() && value.JSON() == text
}
