package rules

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

// Load reads the policies in a file. An error gives file, line and cause.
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
		p, err := readPolicy(file, document)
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

func readPolicy(file string, document *yaml.Node) (*Policy, error) {
	spec, nodes, err := policy.Read(document)
	if err != nil {
		return nil, err
	}
	p := &Policy{Spec: spec, Rules: map[resource.Name][]*Rule{}}
	for _, name := range spec.Resources() {
		p.Rules[name] = nil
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
	c.warnOfDeadMatches(yamldoc.Get(document, "match").Content)
	c.warnOfMisfits()
	p.addGuards()
	p.Needs.Namespaces = p.Needs.Namespaces || p.evaluatesNamespaceSelectors()
	return p, nil
}

// evaluatesNamespaceSelectors reports whether Graft must do that in the API server's place: to
// warn of a workload's Pods, or to tell which of several matches selected a stored object.
func (p *Policy) evaluatesNamespaceSelectors() bool {
	_, matchesPods := p.Rules[resource.Pods]
	byLabel := slices.ContainsFunc(p.Match, func(m policy.Match) bool { return m.ObjectSelector.Size() > 0 })
	return p.Validates && (matchesPods || (byLabel && len(p.Match) > 1))
}

// addRule compiles a rule for each matched resource. A policy may match several
// kinds, so a rule need not fit them all; but it must fit one.
func (c *compiler) addRule(source *ruleSource) error {
	c.expressions = map[string]*expr.Expr{}
	c.fields = fieldReads{}
	c.walker = nil
	f := fit{source: source}
	for _, name := range c.policy.Resources() {
		if !source.syntax.validates && !c.policy.matchesWrites(name) {
			continue
		}
		rule, err := c.compileRule(source, name, shape.Of(name))
		if _, builtin := name.Builtin(); err != nil && !builtin {
			// What a custom resource calls containers need not be like a Pod's.
			rule, err = c.compileRule(source, name, shape.Plain())
		}
		if err != nil {
			f.misfits = append(f.misfits, misfit{resource: name, cause: err})
			continue
		}
		f.fits = append(f.fits, name)
		c.policy.Rules[name] = append(c.policy.Rules[name], rule)
		addNeeds(&c.policy.Needs, rule)
	}
	switch {
	case f.fits == nil && f.misfits == nil:
		return yamldoc.Errorf(source.body, "only CREATE and UPDATE can change an object, and the policy matches neither")
	case f.fits == nil:
		return f.misfits[0].cause
	case source.syntax.validates:
		c.policy.Validates = true
	default:
		c.policy.Mutates = true
	}
	c.warnOfTypos(source)
	c.noteFit(f)
	c.owners = cmp.Or(c.walker, c.owners)
	return nil
}

// matchesWrites reports whether the policy matches a CREATE or UPDATE of a resource.
func (p *Policy) matchesWrites(name resource.Name) bool {
	return slices.ContainsFunc(p.Match, func(m policy.Match) bool {
		return m.Covers(name, apiserver.Create) || m.Covers(name, apiserver.Update)
	})
}
