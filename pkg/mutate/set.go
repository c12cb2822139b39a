package mutate

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/merge"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

func compileSet(c *compiler, source *ruleSource) (step, error) {
	return compileMerge(c, source, true)
}

func compileDefault(c *compiler, source *ruleSource) (step, error) {
	compiled, err := compileMerge(c, source, false)
	if err == nil {
		warnOfFilledFields(c, source.name, source.body, c.shape)
	}
	return compiled, err
}

func compileMerge(c *compiler, source *ruleSource, overwrite bool) (step, error) {
	s := c.shape
	if source.body.Kind != yaml.MappingNode && !strings.Contains(source.body.Value, "${") {
		return step{}, yamldoc.Errorf(source.body, "expected a map, shaped like the object")
	}
	if s.Accepts(jsontree.Object) != nil {
		return step{}, yamldoc.Errorf(source.body, "each item is %s, which has no fields; set the whole list instead", s.Kind)
	}
	template, err := c.compileFragment(source.body, s)
	if err != nil {
		return step{}, err
	}
	var fields []string
	for key := range yamldoc.Pairs(source.body) {
		fields = append(fields, key.Value)
	}
	return step{fields: fields, apply: func(r *run, t target) error {
		wanted, err := template.Render(&r.vars)
		if err != nil || wanted.Kind() != jsontree.Object || t.node.Kind() != jsontree.Object {
			return err
		}
		if t.only != nil {
			wanted = wanted.Clone()
			for _, field := range slices.Clone(wanted.Children()) {
				if !t.allows(field.Key()) {
					field.Remove()
				}
			}
		}
		merger := merge.Merger{Overwrite: overwrite}
		merger.Merge(t.node, wanted, s)
		for _, warning := range merger.Warnings {
			r.warnf("%s", warning)
		}
		return nil
	}}, nil
}

// warnOfFilledFields warns of defaults that can never apply. It stays out of
// lists and optional parts, which the default may be adding whole.
func warnOfFilledFields(c *compiler, rule string, node *yaml.Node, s *shape.Shape) {
	for key, value := range yamldoc.Pairs(node) {
		switch field := s.Field(key.Value); {
		case field == nil:
		case field.Filled:
			c.warnf(key, "rule %q: the API server fills in %s before any webhook runs, so this default never applies; use set", rule, key.Value)
		case slices.Contains([]string{"spec", "template", "jobTemplate"}, key.Value),
			field.Type == "Probe" && !slices.ContainsFunc(field.OneOf, func(handler string) bool { return yamldoc.Get(value, handler) != nil }):
			warnOfFilledFields(c, rule, value, field)
		}
	}
}
