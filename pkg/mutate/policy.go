package mutate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

// A Policy is a compiled policy. Many goroutines may run it at once.
type Policy struct {
	policy.Spec
	// Warnings are about rules that load, but may not do what was meant.
	Warnings []string

	// rules holds, for each matched resource, the rules that fit it.
	rules map[resource.Name][]*rule
}

// A Cluster answers what rules ask about the world outside the request. Objects
// are JSON, and empty if not found.
type Cluster interface {
	// Get returns a namespace, or an object of a policy's lookups.
	Get(ctx context.Context, of resource.Name, namespace, name string) (string, error)
	// Owner returns an object's apiVersion, kind and metadata. Unless uid is
	// empty, an object with another uid counts as not found.
	Owner(ctx context.Context, of resource.Name, namespace, name, uid string) (string, error)
	// Kind returns the kind that a resource holds, or "" if that is not known.
	Kind(of resource.Name) string
	// Call POSTs a question and returns the answer.
	Call(ctx context.Context, call *policy.Call, q policy.Question) (string, error)
}

// Load compiles the policies in a file. An error gives file, line and cause.
func Load(file string, data []byte) ([]*Policy, error) {
	documents, err := yamldoc.Parse(data)
	if err == nil && len(documents) == 0 {
		err = errors.New("the file holds no policy")
	}
	if err != nil {
		return nil, yamldoc.InFile(file, err)
	}
	var policies []*Policy
	for _, document := range documents {
		p, err := compile(file, document)
		if err == nil && slices.ContainsFunc(policies, func(other *Policy) bool { return other.Name == p.Name }) {
			err = yamldoc.Errorf(yamldoc.Get(document, "name"), "an earlier policy is also named %q", p.Name)
		}
		if err != nil {
			return nil, yamldoc.InFile(file, err)
		}
		policies = append(policies, p)
	}
	return policies, nil
}

func compile(file string, document *yaml.Node) (*Policy, error) {
	spec, nodes, err := policy.Read(document)
	if err != nil {
		return nil, err
	}
	p := &Policy{Spec: spec, rules: map[resource.Name][]*rule{}}
	for _, name := range spec.Resources() {
		p.rules[name] = nil
	}
	c := &compiler{policy: p, file: file}
	c.scope = expr.Scope{Lookups: spec.Needs.Lookups, Calls: slices.Collect(maps.Keys(spec.Calls))}
	var names []string
	for _, node := range nodes {
		source, err := readRule(node)
		if err == nil && slices.Contains(names, source.name) {
			err = yamldoc.Errorf(node, "an earlier rule has the same name")
		}
		if err == nil {
			err = c.addRule(source)
		}
		if name := yamldoc.Get(node, "name"); err != nil && name != nil {
			err = yamldoc.Within(fmt.Sprintf("rule %s", yamldoc.Quote(name.Value)), err)
		}
		if err != nil {
			return nil, err
		}
		names = append(names, source.name)
	}
	// To warn of a workload's Pods, Graft applies namespace selectors itself.
	p.Needs.Namespaces = p.Needs.Namespaces || (p.Validates && p.Matches(resource.Pods))
	return p, nil
}

// addRule compiles a rule for each matched resource. A policy may match several
// kinds, so a rule need not fit them all; but it must fit one.
func (c *compiler) addRule(source *ruleSource) error {
	var misfit error
	var left []string
	fits := false
	c.exprs, c.reads, c.lineageOfRule = map[string]*expr.Expr{}, fieldReads{}, nil
	for _, name := range c.policy.Resources() {
		if !source.action.validates && !c.policy.writes(name) {
			continue
		}
		c.resource, c.shape = name, shape.Of(name)
		compiled, err := c.compileRule(source)
		if err == nil {
			fits, c.policy.rules[name] = true, append(c.policy.rules[name], compiled)
		} else {
			misfit, left = cmp.Or(misfit, err), append(left, name.String())
		}
	}
	switch {
	case !fits && misfit == nil:
		return yamldoc.Errorf(source.body, "only CREATE and UPDATE can change an object, and the policy matches neither")
	case !fits:
		return misfit
	case source.action.validates:
		c.policy.Validates = true
	default:
		c.policy.Mutates = true
	}
	c.reads.warn(c, source.name, source.node)
	if misfit != nil && !c.reads.tellKindsApart(c) {
		c.warnf(source.node, "rule %q does not fit %s, and leaves them alone: %v", source.name, strings.Join(left, ", "), errors.Unwrap(misfit))
	}
	if c.lineageOfRule != nil {
		c.lineage = c.lineageOfRule
	}
	return nil
}

// writes reports whether the policy matches a CREATE or UPDATE of a resource.
func (p *Policy) writes(name resource.Name) bool {
	return slices.ContainsFunc(p.Match, func(m policy.Match) bool {
		return m.Covers(name, policy.Create) || m.Covers(name, policy.Update)
	})
}

// Matches reports whether the policy matches a resource at all.
func (p *Policy) Matches(name resource.Name) bool {
	_, ok := p.rules[name]
	return ok
}
