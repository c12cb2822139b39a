package engine

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/yamldoc"
)

// Load compiles the policies in a file. An error gives file, line and cause.
func Load(file string, data []byte) (policies []*Policy, _ error) {
	for p, err := range LoadEach(context.Background(), file, data) {
		if err != nil {
			return nil, err
		}
		policies = append(policies, p)
	}
	return policies, nil
}

// LoadEach yields the policies in a file, or an error that gives file, line and cause. A caller that
// cannot take them all may stop. After an error the file as a whole is unfit, with the policies that came before it.
func LoadEach(ctx context.Context, file string, data []byte) iter.Seq2[*Policy, error] {
	return func(yield func(*Policy, error) bool) {
		documents, err := yamldoc.Parse(data, FileLimits())
		if err == nil && len(documents) == 0 {
			err = errors.New("the file holds no policy")
		}
		names, size := map[string]bool{}, 0
		for i := 0; err == nil && i < len(documents); i++ {
			var p *Policy
			if p, err = readPolicy(ctx, file, documents[i]); err != nil {
				break
			}
			size += p.Size
			switch {
			case names[p.Name]:
				err = yamldoc.Errorf(yamldoc.Get(documents[i], "name"), "an earlier policy is also named %q", p.Name)
			case size > maxFileSize:
				err = fmt.Errorf("%w: its policies would take more than %d MiB of memory; split it", yamldoc.ErrTooLarge, maxFileSize>>20)
			case !yield(p, nil):
				return
			}
			names[p.Name] = true
		}
		if err != nil {
			yield(nil, yamldoc.InFile(file, err))
		}
	}
}

func readPolicy(ctx context.Context, file string, document *yaml.Node) (_ *Policy, err error) {
	defer func() {
		// Every replica loads every policy, so a panic would end them all, again after each start.
		if cause := recover(); cause != nil {
			err = yamldoc.Errorf(document, "Graft failed on this policy, which is a bug in Graft: %.200v", cause)
		}
	}()
	spec, body, err := policy.Read(document)
	if err != nil {
		return nil, err
	}
	p := &Policy{Spec: spec, Rules: map[resource.Name][]*Rule{}}
	c := &compiler{ctx: ctx, policy: p, file: file, resources: spec.Resources(), writes: matchedWrites(spec.Match)}
	if err := c.charge(sizeOfSpec(document, &spec)); err != nil {
		return nil, yamldoc.Errorf(document, "%w", err)
	}
	for _, name := range c.resources {
		p.Rules[name] = nil
	}
	c.scope = expr.Scope{
		Lookups: spec.Needs.Lookups, Calls: slices.Collect(maps.Keys(spec.Calls)), Charge: c.charge, Partial: spec.Copies != nil,
		Reads: c.readsField,
	}
	c.maskLookups()
	if err := c.compileCommon(body); err != nil {
		return nil, err
	}
	names := map[string]bool{}
	for _, node := range body.Rules {
		source, err := readRule(node)
		if err == nil && names[source.name] {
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
		names[source.name] = true
		p.RuleNames = append(p.RuleNames, source.name)
	}
	c.noteDeadMatches(yamldoc.Get(document, "match").Content)
	c.warnOfMisfits()
	p.addGuards()
	p.Needs.Namespaces = p.Needs.Namespaces || slices.ContainsFunc(p.Match, selectsByNamespaceLabels) ||
		slices.ContainsFunc(p.Exempt, func(e policy.Exemption) bool { return e.NamespaceSelector != nil })
	for _, walker := range c.walkers {
		walker.Keys = p.Needs.OwnerKeys
	}
	return p, nil
}

func selectsByNamespaceLabels(m policy.Match) bool {
	return apiserver.NeedsLabels(apiserver.Terms(&m.NamespaceSelector))
}

// addRule compiles a rule for each matched resource. A policy may match several
// kinds, so a rule need not fit them all; but it must fit one.
func (c *compiler) addRule(source *ruleSource) error {
	c.expressions = map[string]*expr.Expr{}
	c.fields = fieldReads{}
	c.walker = nil
	f := fit{source: source}
	size := sizeOfRule(source.node)
	for _, name := range c.resources {
		if !source.syntax.validates && !c.writes[name] {
			continue
		}
		var rule *Rule
		var err error
		for _, s := range c.shapesOf(name) {
			if rule, err = c.compileRule(source, name, s); err == nil {
				break
			}
		}
		// An expression that went over the limit is no misfit: this charge then fails too.
		if err := c.charge(size); err != nil {
			return yamldoc.Errorf(source.node, "%w", err)
		}
		if err != nil {
			f.misfits = append(f.misfits, misfit{resource: name, cause: err})
			continue
		}
		f.fits = append(f.fits, name)
		c.policy.Rules[name] = append(c.policy.Rules[name], rule)
		addNeeds(&c.policy.Needs, rule)
		c.noteDeadRule(source.node, rule)
		c.policy.ChangesBody = c.policy.ChangesBody || (!rule.Validates() && !rule.WritesOnlyMetadata())
		c.policy.MayRefusePods = c.policy.MayRefusePods || (name == resource.Pods && mayRefuse(rule, source.body))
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
	c.warnOfTypos(source.node, fmt.Sprintf("rule %q", source.name))
	c.noteFit(f)
	if c.walker != nil {
		c.owners, c.walkers = c.walker, append(c.walkers, c.walker)
	}
	return nil
}

// matchedWrites returns the resources of which a CREATE or UPDATE is matched.
func matchedWrites(matches []policy.Match) map[resource.Name]bool {
	writes := map[resource.Name]bool{}
	for _, match := range matches {
		for _, target := range match.Targets {
			if slices.Contains(target.Operations, apiserver.Create) || slices.Contains(target.Operations, apiserver.Update) {
				writes[target.Resource] = true
			}
		}
	}
	return writes
}

// mayRefuse reports whether a rule for Pods can refuse one: it requires, needs a name, or may change a label.
func mayRefuse(rule *Rule, body *yaml.Node) bool {
	switch action := rule.Action.(type) {
	case *Merge:
		return mayHoldMetadata(body, "labels")
	case *Remove:
		return slices.ContainsFunc(action.Paths, func(path Path) bool {
			return path.First() != "" && jsontree.Overlap(path.keys(), []string{"metadata", "labels"})
		})
	case *Images:
		return false
	default:
		return true
	}
}
