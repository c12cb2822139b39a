package rules

import (
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/fragment"
	"graft.sh/graft/internal/jsontree"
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
		c.warnOfFilledFields(source.body, c.shape)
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
	if m.Fragment, err = c.compileFragment(source.body, c.shape); err == nil && overwrite {
		for key := range yamldoc.Pairs(yamldoc.Get(source.body, "spec")) {
			c.warnOfWhatStays(key, key.Value)
		}
	}
	return m, err
}
