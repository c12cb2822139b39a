package mutate

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/fieldpath"
	"graft.sh/graft/internal/engine/fragment"
	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

// An action is what a rule does.
type action struct {
	// compile reads the action for a target of shape c.shape.
	compile func(c *compiler, source *ruleSource) (step, error)
	// validates is set if it runs in the validating webhook.
	validates bool
	// options are the further fields that its rule may have.
	options []string
}

var actions = map[string]action{
	"set":     {compile: compileSet},
	"default": {compile: compileDefault},
	"remove":  {compile: compileRemove},
	"sidecar": {compile: compileSidecar},
	"images":  {compile: compileImages},
	"lineage": {compile: compileLineage},
	"require": {compile: compileRequire, validates: true, options: []string{"message", "action"}},
}

// A step is a compiled action.
type step struct {
	apply func(r *run, t target) error
	// fields are the fields of the target that it may write. Nil means any.
	fields []string
}

// A rule is compiled for one resource.
type rule struct {
	step
	name      string
	validates bool
	when      *expr.Expr
	// readsUser is set if it depends on who made the request.
	readsUser bool
	// At most one of these is set, by each.
	eachContainer bool
	eachItem      *fieldpath.Path
	// lineage finds the variable owner.
	lineage *lineage.Walker
}

// A ruleSource is a rule as written.
type ruleSource struct {
	name             string
	action           action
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
	for name, action := range actions {
		fields[name] = func(body *yaml.Node) error {
			if source.body != nil {
				return yamldoc.Errorf(body, "a rule has one action; put %s in a rule of its own", name)
			}
			source.action, source.body = action, body
			return nil
		}
		for _, option := range action.options {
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
		return nil, yamldoc.Errorf(node, "the rule has no action; give it one of %s", strings.Join(slices.Sorted(maps.Keys(actions)), ", "))
	}
	return source, nil
}

// A compiler holds what is known while one policy compiles.
type compiler struct {
	policy *Policy
	file   string
	scope  expr.Scope
	// lineage is the latest earlier rule's, and lineageOfRule this rule's.
	lineage, lineageOfRule *lineage.Walker

	exprs    map[string]*expr.Expr // this rule's, shared between resources
	reads    fieldReads
	resource resource.Name
	shape    *shape.Shape // of the action's target
}

func (c *compiler) compileRule(source *ruleSource) (*rule, error) {
	r := &rule{name: source.name, validates: source.action.validates, lineage: c.lineage}
	c.scope.Variables = nil
	if c.lineage != nil {
		c.scope.Variables = []string{expr.Owner}
	}
	if source.each != nil {
		if err := yamldoc.Scalar(func(path string) error { return c.compileEach(r, path) })(source.each); err != nil {
			return nil, err
		}
	}
	if source.when != nil {
		if err := c.readCondition(&r.when)(source.when); err != nil {
			return nil, err
		}
	}
	var err error
	r.step, err = source.action.compile(c, source)
	r.readsUser = c.readsRequest("userInfo")
	return r, err
}

func (c *compiler) compileEach(r *rule, text string) error {
	if text == "containers" {
		if err := c.needPod("each: containers"); err != nil {
			return err
		}
		r.eachContainer, c.shape = true, shape.Container()
		c.scope.Variables = append(c.scope.Variables, expr.Container)
		return nil
	}
	path, err := fieldpath.Parse(text, c.shape)
	if err != nil {
		return fmt.Errorf("each takes containers, or the path of a list: %w", err)
	}
	if path.Shape.Accepts(jsontree.Array) != nil {
		return fmt.Errorf("each takes containers, or the path of a list, and %s is %s", text, path.Shape.Kind)
	}
	r.eachItem, c.shape = &path, path.Shape.Item()
	c.scope.Variables = append(c.scope.Variables, expr.Item)
	return nil
}

// needPod refuses a resource that is known to hold no Pod or pod template.
func (c *compiler) needPod(what string) error {
	parent := c.resource
	parent.Subresource = ""
	_, builtin := parent.Builtin()
	holdsPod := parent == resource.Pods || parent.Resource == "podtemplates" || slices.Contains(resource.Workloads(), parent)
	if builtin && (!holdsPod || shape.Of(c.resource) != shape.Of(parent)) {
		return errors.New(what + " needs a Pod or a pod template, and " + c.resource.String() + " have none")
	}
	return nil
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

// remember compiles an expression once, and notes what it reads and needs of the cluster.
func (c *compiler) remember(key string, compile func() (*expr.Expr, error)) (e *expr.Expr, err error) {
	if e = c.exprs[key]; e == nil {
		if e, err = compile(); err != nil {
			return nil, err
		}
		c.exprs[key] = e
	}
	c.reads.note(c, e)
	needs := &c.policy.Needs
	needs.Namespaces = needs.Namespaces || e.Uses(expr.NamespaceObject)
	for _, path := range e.Reads(expr.Owner) {
		needs.OwnerKeys.AddPath(path)
	}
	return e, nil
}

func (c *compiler) compileFragment(node *yaml.Node, s *shape.Shape) (*fragment.Fragment, error) {
	return fragment.Compiler{Expr: c.compileExpr}.Compile(node, s)
}

func (c *compiler) warnf(node *yaml.Node, format string, args ...any) {
	warning := yamldoc.InFile(c.file, yamldoc.Errorf(node, format, args...)).Error()
	if !slices.Contains(c.policy.Warnings, warning) {
		c.policy.Warnings = append(c.policy.Warnings, warning)
	}
}
