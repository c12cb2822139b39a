package policytest

import (
	"fmt"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/cli/preview"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

// compare says how the admitted object differs from a part of it that is wanted. That may be written
// with the API server's defaults, or without.
func compare(want *yaml.Node, item *preview.Item) []string {
	if item.After == "" {
		return []string{"a DELETE leaves no object to compare"}
	}
	after, wanted := jsontree.Literal(item.After), jsontree.Literal(yamldoc.JSON(want))
	s := shape.Of(resource.ForKind(resource.KindOf(after).GroupKind()))
	var withDefaults, without projection
	stored, got := withDefaults.of(jsontree.Literal(item.Stored), want, s), without.of(after, want, s)
	if jsontree.Equal(got, wanted) || jsontree.Equal(stored, wanted) {
		return without.typos
	}
	return append(without.typos, "the object differs:\n"+preview.Unified("want", "got", wanted.JSON(), got.JSON()))
}

// A projection cuts an object down to the fields that are wanted, so that the two are equal if it has them.
type projection struct {
	// typos are fields that are wanted, and that no such object can have.
	typos []string
}

func (p *projection) of(got *jsontree.Node, want *yaml.Node, s *shape.Shape) *jsontree.Node {
	if s == nil {
		s = shape.Unknown
	}
	switch {
	case want.Kind == yaml.MappingNode && (got.Kind() == jsontree.Object || !got.Exists()):
		return p.ofMap(got, want, s)
	case want.Kind == yaml.SequenceNode && (got.Kind() == jsontree.Array || !got.Exists()):
		list := jsontree.Literal("[]")
		for i, item := range got.Items() {
			if i < len(want.Content) {
				item = p.of(item, want.Content[i], s.Item())
			}
			list.Insert(i, item)
		}
		return list
	case want.Kind == yaml.ScalarNode && isSame(got, want, s):
		return jsontree.Literal(yamldoc.JSON(want))
	default:
		return jsontree.Literal(got.JSON())
	}
}

func (p *projection) ofMap(got *jsontree.Node, want *yaml.Node, s *shape.Shape) *jsontree.Node {
	if !got.Exists() && len(want.Content) == 0 && s.Kind != shape.Map {
		return jsontree.Literal("null") // as for emptyDir: {}, which says something by being there
	}
	object := jsontree.Literal("{}")
	for key, value := range yamldoc.Pairs(want) {
		field, err := s.Member(key.Value)
		if err != nil && got.Get(key.Value) == nil {
			p.typos = append(p.typos, fmt.Sprintf("line %d: %v", key.Line, err))
		}
		object.Set(key.Value, p.of(got.Get(key.Value), value, field))
	}
	return object
}

// isSame takes a scalar as a policy does: where a field wants text or a quantity, it needs no quotes.
func isSame(got *jsontree.Node, want *yaml.Node, s *shape.Shape) bool {
	switch kind, text := yamldoc.ScalarJSON(want, s.Kind == shape.Bool); {
	case kind == jsontree.Null || !got.Exists():
		return kind == jsontree.Null && !got.Exists()
	case s.Kind == shape.String:
		return got.Str() == want.Value
	case s.Kind == shape.Quantity:
		return apiserver.Stores(s, got, jsontree.Text(text))
	case kind == jsontree.String:
		return jsontree.Equal(got, jsontree.Text(text))
	default:
		return got.JSON() == text
	}
}
