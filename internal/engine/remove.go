package engine

import (
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

// Remove deletes what some paths lead to.
type Remove struct {
	Paths []Path

	fields []string
}

// Writes returns the field that each path starts with.
func (rm *Remove) Writes() []string { return rm.fields }

func compileRemove(c *compiler, source *ruleSource) (Action, error) {
	r := &Remove{}
	c.mayBeUnfilled = true
	return r, yamldoc.List(func(node *yaml.Node) error {
		return yamldoc.Scalar(func(text string) error {
			if text == "." && source.each == nil {
				return errors.New(`"." removes the item that each has reached, and the rule has no each`)
			}
			path, err := c.compileRemoved(text)
			if err != nil {
				return err
			}
			if last := len(path.Steps) - 1; last >= 0 && strings.HasSuffix(path.Steps[last].Key, "*") {
				c.warnf(node, "rule %q: in a custom resource, * is part of the key and no wildcard", c.rule.Name)
			}
			c.warnOfRefilledField(node, path)
			if len(path.Steps) == 2 && path.First() == "spec" {
				c.noteFollowed(path.last())
			}
			r.Paths = append(r.Paths, path)
			r.fields = append(r.fields, path.First())
			return nil
		})(node)
	})(source.body)
}

func (c *compiler) compileRemoved(text string) (Path, error) {
	if c.lacksMetadata() && strings.HasPrefix(text, "metadata.") {
		item := c.shape
		defer func() { c.shape = item }()
		c.shape, c.rule.WritesMetadata = shape.Plain(), true
	}
	return c.compilePath(text, c.compileExpr)
}

func (rm *Remove) apply(r *run, t target) error {
	for _, path := range rm.Paths {
		start, isOpen := t.node, t.changeable.Has(path.First())
		if r.rule.WritesMetadata && path.First() == "metadata" {
			start, isOpen = r.request.Object, r.mayWriteMetadata()
		}
		if !isOpen {
			continue
		}
		found, err := path.Search(start, &r.vars)
		if err != nil {
			return err
		}
		for _, node := range slices.Backward(found) {
			node.Remove()
		}
	}
	return nil
}
