package engine

import (
	"errors"
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/merge"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

func compileAppend(c *compiler, source *ruleSource) (Action, error) {
	mode := merge.Mode{Append: true, Separator: " "}
	err := source.readOptions(yamldoc.Fields{"separator": yamldoc.Scalar(func(text string) error {
		if text == "" {
			return errors.New("the separator cannot be empty: without it, Graft cannot tell whether a word is there already")
		}
		mode.Separator = text
		return nil
	})})
	if err != nil {
		return nil, err
	}
	action, err := compileMerge(c, source, mode)
	if err != nil {
		return nil, err
	}
	return action, c.checkAppended(source.body, c.shape)
}

// checkAppended refuses a part of a fragment that leads to no list.
func (c *compiler) checkAppended(node *yaml.Node, s *shape.Shape) error {
	for key, value := range yamldoc.Pairs(node) {
		field := s.Field(key.Value)
		mayGiveList := strings.Contains(value.Value, "${") && (field.Item() != nil || field.Kind == shape.Struct)
		switch {
		case value.Kind == yaml.ScalarNode && !mayGiveList:
			return yamldoc.Errorf(key, "append adds to a list, or to the text of a variable in env; for %s, use default or set", key.Value)
		case field.ID == "NodeSelector.nodeSelectorTerms":
			c.warnf(key, "rule %q: a node need match only one of nodeSelectorTerms, so one more lets a Pod run on more nodes; "+
				"to narrow them, append to the matchExpressions of each term", c.rule.Name)
		}
		if err := c.checkAppended(value, field); err != nil {
			return err
		}
	}
	return nil
}
