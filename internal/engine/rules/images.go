package rules

import (
	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/yamldoc"
)

// Images points image names at mirrors.
type Images struct {
	Mirrors Mirrors

	fields []string
}

// Writes returns a container's image or, for a whole object, any field.
func (i *Images) Writes() []string { return i.fields }

func compileImages(c *compiler, source *ruleSource) (Action, error) {
	if err := c.needPod("images"); err != nil {
		return nil, yamldoc.Errorf(source.body, "%w", err)
	}
	if c.rule.EachItem != nil || c.rule.EachTemplate {
		return nil, yamldoc.Errorf(source.each, "with images, each can only be containers")
	}
	images := &Images{}
	if c.rule.EachContainer {
		images.fields = []string{"image"}
	}
	return images, yamldoc.Map(func(from, to *yaml.Node) error {
		return yamldoc.Scalar(func(to string) error { return images.Mirrors.Add(from.Value, to) })(to)
	})(source.body)
}
