package rules

import (
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/fragment"
	"graft.sh/graft/internal/engine/merge"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

// Merge is the action of a set, default or append rule.
type Merge struct {
	merge.Mode
	Fragment *fragment.Fragment
	// Shape describes the target.
	Shape *shape.Shape

	fields []string
}

// Writes returns the fragment's top fields.
func (m *Merge) Writes() []string { return m.fields }

func compileSet(c *compiler, source *ruleSource) (Action, error) {
	return compileMerge(c, source, merge.Mode{Overwrite: true})
}

func compileDefault(c *compiler, source *ruleSource) (Action, error) {
	action, err := compileMerge(c, source, merge.Mode{})
	if err == nil {
		c.warnOfFilledFields(source.body, c.shape)
	}
	return action, err
}

func compileMerge(c *compiler, source *ruleSource, mode merge.Mode) (_ Action, err error) {
	if source.body.Kind != yaml.MappingNode && !strings.Contains(source.body.Value, "${") {
		return nil, yamldoc.Errorf(source.body, "expected a map, shaped like the object")
	}
	if c.lacksMetadata() && yamldoc.Get(source.body, "metadata") != nil {
		if err := c.charge(shapeSize); err != nil {
			return nil, err
		}
		c.shape, c.rule.WritesMetadata = c.shape.WithMetadata(), true
	}
	if c.shape.Accepts(jsontree.Object) != nil {
		return nil, yamldoc.Errorf(source.body, "each item is %s, which has no fields; set the whole list instead", c.shape.Kind)
	}
	m := &Merge{Mode: mode, Shape: c.shape}
	if err := source.readOptions(yamldoc.Fields{"first": yamldoc.Bool(&m.First)}); err != nil {
		return nil, err
	}
	for key := range yamldoc.Pairs(source.body) {
		m.fields = append(m.fields, key.Value)
	}
	if m.Fragment, err = c.compileFragment(source.body, c.shape); err == nil && mode.Overwrite {
		for key := range yamldoc.Pairs(yamldoc.Get(source.body, "spec")) {
			c.warnOfWhatStays(key, key.Value)
		}
	}
	return m, err
}
