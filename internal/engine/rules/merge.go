package rules

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/fragment"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

// Merge is the action of a set rule or a default rule.
type Merge struct {
	// Overwrite is true for set. A default fills in only what is absent.
	Overwrite bool
	Fragment  *fragment.Fragment
	// Shape describes the target.
	Shape *shape.Shape

	fields []string
}

// Writes returns the fragment's top fields.
func (m *Merge) Writes() []string { return m.fields }

func compileSet(c *compiler, source *ruleSource) (Action, error) {
	return compileMerge(c, source, true)
}

func compileDefault(c *compiler, source *ruleSource) (Action, error) {
	action, err := compileMerge(c, source, false)
	if err == nil {
		warnOfFilledFields(c, source.name, source.body, c.shape)
	}
	return action, err
}

func compileMerge(c *compiler, source *ruleSource, overwrite bool) (_ Action, err error) {
	if source.body.Kind != yaml.MappingNode && !strings.Contains(source.body.Value, "${") {
		return nil, yamldoc.Errorf(source.body, "expected a map, shaped like the object")
	}
	if c.shape.Accepts(jsontree.Object) != nil {
		return nil, yamldoc.Errorf(source.body, "each item is %s, which has no fields; set the whole list instead", c.shape.Kind)
	}
	m := &Merge{Overwrite: overwrite, Shape: c.shape}
	for key := range yamldoc.Pairs(source.body) {
		m.fields = append(m.fields, key.Value)
	}
	m.Fragment, err = c.compileFragment(source.body, c.shape)
	return m, err
}

// warnOfFilledFields warns of defaults that can never apply, because the API server fills in the field
// first. It does not look inside lists or optional structs: the rule may be adding one of those whole,
// and then its fields do apply.
func warnOfFilledFields(c *compiler, rule string, node *yaml.Node, s *shape.Shape) {
	for key, value := range yamldoc.Pairs(node) {
		switch field := s.Field(key.Value); {
		case field == nil:
		case apiserver.Fills(field):
			c.warnf(key, "rule %q: the API server fills in %s before any webhook runs, so this default never applies; use set",
				rule, key.Value)
		case slices.Contains([]string{"spec", "template", "jobTemplate"}, key.Value), onlyTunesProbe(value, field):
			warnOfFilledFields(c, rule, value, field)
		}
	}
}

// onlyTunesProbe reports whether a fragment is for a probe, and gives it no handler.
func onlyTunesProbe(node *yaml.Node, s *shape.Shape) bool {
	return s.Type == "Probe" && !slices.ContainsFunc(s.OneOf, func(handler string) bool { return yamldoc.Get(node, handler) != nil })
}
