package engine

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

// compileCommon compiles the parts of a policy that come before its rules.
func (c *compiler) compileCommon(body policy.Body) error {
	if body.PodTemplates != nil {
		if !slices.ContainsFunc(c.resources, isCustom) {
			return yamldoc.Errorf(body.PodTemplates, "podTemplates is for custom resources, and the policy matches none")
		}
		if err := yamldoc.AtMost(policy.MaxListed, yamldoc.List(yamldoc.Scalar(c.addPodTemplate)))(body.PodTemplates); err != nil {
			return err
		}
	}
	if body.Variables != nil {
		if err := yamldoc.AtMost(policy.MaxListed, yamldoc.List(c.addVariable))(body.Variables); err != nil {
			return err
		}
	}
	if body.When == nil {
		return nil
	}
	return c.readCommon(body.When, "the policy's when", expr.CompileCondition, &c.policy.When)
}

func isCustom(name resource.Name) bool {
	_, builtin := name.Builtin()
	return !builtin
}

// shapesOf returns the shapes to try a rule with, in order.
func (c *compiler) shapesOf(name resource.Name) []*shape.Shape {
	if !isCustom(name) {
		return []*shape.Shape{shape.Of(name)}
	}
	if c.custom == nil {
		// What a custom resource calls containers need not be like a Pod's.
		c.custom = []*shape.Shape{shape.Of(name), shape.Plain()}
	}
	return c.custom
}

func (c *compiler) addPodTemplate(text string) error {
	c.shape = shape.Plain()
	path, err := c.compilePath(text, nil)
	switch {
	case err != nil:
		return err
	case path.First() == "" || path.First() == "metadata":
		return fmt.Errorf("%s cannot lead to a pod template", yamldoc.Quote(text))
	}
	if err := c.charge(shapeSize * len(path.Steps)); err != nil {
		return err
	}
	var keys []string
	for _, step := range path.Steps {
		if step.Items {
			keys = append(keys, shape.Items)
		} else {
			keys = append(keys, step.Key)
		}
	}
	for i, s := range c.shapesOf(c.resources[slices.IndexFunc(c.resources, isCustom)]) {
		if !s.IsOpen(keys) {
			return fmt.Errorf("%s leads into a list of containers, or into another template", yamldoc.Quote(text))
		}
		c.custom[i] = s.With(keys, shape.PodTemplate())
	}
	c.policy.PodTemplates = append(c.policy.PodTemplates, path)
	return nil
}

var identifier = regexp.MustCompile(`^[A-Za-z_]\w*$`)

func (c *compiler) addVariable(node *yaml.Node) error {
	var variable expr.Variable
	var source *yaml.Node
	err := yamldoc.Fields{
		"name": yamldoc.Scalar(func(name string) error {
			variable.Name = name
			if slices.ContainsFunc(c.policy.Variables, func(v expr.Variable) bool { return v.Name == name }) {
				return errors.New("an earlier variable has the same name")
			}
			if !identifier.MatchString(name) {
				return fmt.Errorf("the name %s must be letters, digits and underscores, as in teamName", yamldoc.Quote(name))
			}
			return nil
		}),
		"expression": yamldoc.Keep(&source),
	}.Read(node, "name", "expression")
	if err == nil {
		err = c.readCommon(source, "variable "+yamldoc.Quote(variable.Name), expr.CompileVariable, &variable.Expr)
	}
	c.policy.Variables = append(c.policy.Variables, variable)
	c.scope.Declared = c.policy.Variables
	return err
}

// readCommon reads an expression that belongs to no rule.
func (c *compiler) readCommon(node *yaml.Node, what string, compile func(string, expr.Scope) (*expr.Expr, error), into **expr.Expr) error {
	err := yamldoc.Scalar(func(source string) (err error) {
		*into, err = compile(source, c.scope)
		return err
	})(node)
	if err != nil {
		return yamldoc.Within(what, err)
	}
	c.fields = fieldReads{}
	for _, c.resource = range c.resources {
		c.noteFields(*into)
	}
	c.warnOfTypos(node, what)
	return nil
}
