package engine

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
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

// A compiler holds what is known while one policy is read.
type compiler struct {
	ctx    context.Context
	policy *Policy
	file   string
	scope  expr.Scope
	// resources are those that the policy matches, and writes those that its rules can change.
	resources []resource.Name
	writes    map[resource.Name]bool
	// custom holds the shapes of a custom resource, with the policy's pod templates.
	custom []*shape.Shape
	// owners is the walker of the latest earlier lineage rule.
	owners *lineage.Walker
	// fits has the rules so far that fit only some resources.
	fits []fit
	// mayBeUnfilled is set once a rule may have left the object without some of the API server's defaults.
	mayBeUnfilled bool
	walkers       []*lineage.Walker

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
	r.Reads = readsOf(append(slices.Collect(maps.Values(c.expressions)), c.policy.When)...)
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
	if text == "podTemplates" && c.policy.PodTemplates != nil {
		c.rule.EachTemplate = true
		c.shape = shape.PodTemplate()
		c.scope.Variables = append(c.scope.Variables, expr.Item)
		return c.needPod("each: podTemplates")
	}
	path, err := c.compilePath(text, nil)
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

// lacksMetadata reports whether each visits items that can have no metadata. For such a rule, that
// field is the object's.
func (c *compiler) lacksMetadata() bool {
	return (c.rule.EachContainer || c.rule.EachItem != nil) && c.shape.Field("metadata") == nil
}

// compilePath reads a path that starts at c.shape. Only if compile is given may a key be a prefix or an expression.
func (c *compiler) compilePath(text string, compile func(string) (*expr.Expr, error)) (Path, error) {
	if err := c.charge(stepSize * (strings.Count(text, ".") + strings.Count(text, "[") + 1)); err != nil {
		return Path{}, err
	}
	return parsePath(text, c.shape, compile)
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
	for _, path := range slices.Concat(e.Reads(expr.Object), e.Reads(expr.OldObject)) {
		c.policy.MindsFinalizers = c.policy.MindsFinalizers || jsontree.Overlap(path, finalizersPath)
	}
	return e, nil
}

func (c *compiler) compileFragment(node *yaml.Node, s *shape.Shape) (*fragment.Fragment, error) {
	return fragment.Compiler{Expr: c.compileExpr}.Compile(node, s)
}

// maxWarnings is more than anyone reads.
const maxWarnings = 100

func (c *compiler) warnf(node *yaml.Node, format string, args ...any) {
	c.note(&c.policy.Warnings, yamldoc.Errorf(node, format, args...))
}

// defectf is for what can never work.
func (c *compiler) defectf(node *yaml.Node, format string, args ...any) {
	c.note(&c.policy.Defects, yamldoc.Errorf(node, format, args...))
}

func (c *compiler) note(list *[]string, remark error) {
	if text := yamldoc.InFile(c.file, remark).Error(); len(*list) < maxWarnings && !slices.Contains(*list, text) {
		*list = append(*list, text)
		c.policy.Size += len(text)
	}
}
