package rules

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/fragment"
	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

// A syntax says how one action is written.
type syntax struct {
	// compile reads the action for a target of shape c.shape.
	compile func(c *compiler, source *ruleSource) (Action, error)
	// validates is set if the action only checks the object. It then applies to DELETE and CONNECT
	// too.
	validates bool
	// options are the further fields that its rule may have.
	options []string
}

var actions = map[string]syntax{
	"set":     {compile: compileSet},
	"default": {compile: compileDefault},
	"remove":  {compile: compileRemove},
	"sidecar": {compile: compileSidecar},
	"images":  {compile: compileImages},
	"lineage": {compile: compileLineage},
	"require": {compile: compileRequire, validates: true, options: []string{"message", "action"}},
}

// A ruleSource is a rule as written.
type ruleSource struct {
	name             string
	action           string
	syntax           syntax
	node             *yaml.Node
	when, each, body *yaml.Node
}

func readRule(node *yaml.Node) (*ruleSource, error) {
	source := &ruleSource{node: node}
	fields := yamldoc.Fields{
		"name": policy.ReadName(&source.name),
		"when": yamldoc.Keep(&source.when),
		"each": yamldoc.Keep(&source.each),
	}
	for name, written := range actions {
		fields[name] = func(body *yaml.Node) error {
			if source.body != nil {
				return yamldoc.Errorf(body, "a rule has one action; put %s in a rule of its own", name)
			}
			source.action, source.syntax, source.body = name, written, body
			return nil
		}
		for _, option := range written.options {
			fields[option] = func(value *yaml.Node) error {
				if yamldoc.Get(node, name) == nil {
					return yamldoc.Errorf(value, "%s goes only with %s", option, name)
				}
				return nil
			}
		}
	}
	if err := fields.Read(node, "name"); err != nil {
		return nil, err
	}
	if source.body == nil {
		known := strings.Join(slices.Sorted(maps.Keys(actions)), ", ")
		return nil, yamldoc.Errorf(node, "the rule has no action; give it one of %s", known)
	}
	return source, nil
}

// A compiler holds what is known while one policy is read.
type compiler struct {
	ctx    context.Context
	policy *Policy
	file   string
	scope  expr.Scope
	// resources are those that the policy matches, and writes those that its rules can change.
	resources []resource.Name
	writes    map[resource.Name]bool
	// owners is the walker of the latest earlier lineage rule.
	owners *lineage.Walker
	// fits has the rules so far that fit only some resources.
	fits []fit

	// These are about the present rule, and are shared by the resources that it is for.
	expressions map[string]*expr.Expr
	fields      fieldReads
	walker      *lineage.Walker

	// These are about the present rule and resource.
	rule     *Rule
	resource resource.Name
	shape    *shape.Shape // of the action's target
}

func (c *compiler) compileRule(source *ruleSource, of resource.Name, s *shape.Shape) (_ *Rule, err error) {
	r := &Rule{Name: source.name, Owners: c.owners}
	c.rule = r
	c.resource = of
	c.shape = s
	c.scope.Variables = nil
	if c.owners != nil {
		c.scope.Variables = []string{expr.Owner}
	}
	if source.each != nil {
		if err := yamldoc.Scalar(c.compileEach)(source.each); err != nil {
			return nil, err
		}
	}
	if source.when != nil {
		if err := c.readCondition(&r.When)(source.when); err != nil {
			return nil, err
		}
	}
	if r.Action, err = source.syntax.compile(c, source); err != nil {
		return nil, err
	}
	r.Reads = readsOf(slices.Collect(maps.Values(c.expressions))...)
	if action, ok := r.Action.(*Lineage); ok {
		action.addReads(&r.Reads)
	}
	return r, nil
}

func (c *compiler) compileEach(text string) error {
	if text == "containers" {
		if err := c.needPod("each: containers"); err != nil {
			return err
		}
		c.rule.EachContainer = true
		c.shape = shape.Container()
		c.scope.Variables = append(c.scope.Variables, expr.Container)
		return nil
	}
	path, err := c.compilePath(text)
	if err != nil {
		return fmt.Errorf("each takes containers, or the path of a list: %w", err)
	}
	if path.Shape.Accepts(jsontree.Array) != nil {
		return fmt.Errorf("each takes containers, or the path of a list, and %s is %s", text, path.Shape.Kind)
	}
	c.rule.EachItem = &path
	c.shape = path.Shape.Item()
	c.scope.Variables = append(c.scope.Variables, expr.Item)
	return nil
}

// needPod refuses a resource that is known to hold no Pod or pod template.
func (c *compiler) needPod(what string) error {
	parent := c.resource
	parent.Subresource = ""
	_, builtin := parent.Builtin()
	c.rule.NeedsPod = !builtin
	holdsPod := parent == resource.Pods || parent.Resource == "podtemplates" || slices.Contains(resource.Workloads(), parent)
	if builtin && (!holdsPod || shape.Of(c.resource) != shape.Of(parent)) {
		return errors.New(what + " needs a Pod or a pod template, and " + c.resource.String() + " have none")
	}
	return nil
}

func (c *compiler) compilePath(text string) (Path, error) {
	if err := c.charge(stepSize * (strings.Count(text, ".") + strings.Count(text, "[") + 1)); err != nil {
		return Path{}, err
	}
	return parsePath(text, c.shape)
}

func (c *compiler) compileExpr(source string) (*expr.Expr, error) {
	return c.remember("value:"+source, func() (*expr.Expr, error) { return expr.Compile(source, c.scope) })
}

func (c *compiler) readCondition(into **expr.Expr) yamldoc.Reader {
	return yamldoc.Scalar(func(source string) (err error) {
		*into, err = c.remember("condition:"+source, func() (*expr.Expr, error) { return expr.CompileCondition(source, c.scope) })
		return err
	})
}

func (c *compiler) readText(into **expr.Text) yamldoc.Reader {
	return yamldoc.Scalar(func(source string) (err error) {
		*into, err = expr.ParseText(source, c.compileExpr)
		return err
	})
}

// remember compiles an expression once for all resources, and notes the fields that it reads.
func (c *compiler) remember(key string, compile func() (*expr.Expr, error)) (_ *expr.Expr, err error) {
	e := c.expressions[key]
	if e == nil {
		if e, err = compile(); err != nil {
			return nil, err
		}
		c.expressions[key] = e
	}
	c.noteFields(e)
	return e, nil
}

func (c *compiler) compileFragment(node *yaml.Node, s *shape.Shape) (*fragment.Fragment, error) {
	return fragment.Compiler{Expr: c.compileExpr}.Compile(node, s)
}

// maxWarnings is more than anyone reads.
const maxWarnings = 100

func (c *compiler) warnf(node *yaml.Node, format string, args ...any) {
	if len(c.policy.Warnings) == maxWarnings {
		return
	}
	warning := yamldoc.InFile(c.file, yamldoc.Errorf(node, format, args...)).Error()
	if !slices.Contains(c.policy.Warnings, warning) {
		c.policy.Warnings = append(c.policy.Warnings, warning)
		c.policy.Size += len(warning)
	}
}
