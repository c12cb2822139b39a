package rules

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// warnOfDeadMatches warns of what a match names and can never select.
func (c *compiler) warnOfDeadMatches(nodes []*yaml.Node) {
	for i, match := range c.policy.Match {
		for _, target := range match.Targets {
			possible := apiserver.OperationsOn(target.Resource)
			switch {
			case !slices.ContainsFunc(possible, func(o apiserver.Operation) bool { return slices.Contains(target.Operations, o) }):
				c.warnf(nodes[i], "this match never selects %s, whose requests have the operations %v", target.Resource, possible)
			case match.ObjectSelector.Size() > 0 && !apiserver.CarriesParent(target.Resource):
				c.warnf(nodes[i], "an objectSelector cannot work for %s: its requests do not hold the labels of the object; "+
					"select by namespace, in a match of its own", target.Resource)
			}
		}
	}
}

// addGuards closes the ways to change a matched object that are no UPDATE of it. A rule
// guards one only if that could make the rule fail, so other policies cost nothing there.
func (p *Policy) addGuards() {
	named := p.Resources()
	for _, parent := range named {
		guarded := resource.Resize
		if scale, ok := resource.ScaleOf(parent); ok {
			guarded = scale
		} else if parent != resource.Pods {
			continue
		}
		if slices.Contains(named, guarded) {
			continue // its author means the rules to see it as it is
		}
		onUpdate := slices.ContainsFunc(p.Match, func(m policy.Match) bool { return m.Covers(parent, apiserver.Update) })
		for _, rule := range p.Rules[parent] {
			q, ok := rule.Action.(*Require)
			if ok && (p.mayRead(rule, q, guarded) || (onUpdate && !q.Verdict.Item && q.IsAboutTheRequest())) {
				p.Rules[guarded] = append(p.Rules[guarded], rule)
			}
		}
		for i := range p.Match {
			// A Pod's resources were once fixed, so a rule for its creation is meant to last.
			m := &p.Match[i]
			covers := m.Covers(parent, apiserver.Update) || (parent == resource.Pods && m.Covers(parent, apiserver.Create))
			if covers && p.Rules[guarded] != nil {
				m.Guarded = append(m.Guarded, guarded)
			}
		}
	}
}

// mayRead reports whether a requirement may read what a subresource can change.
func (p *Policy) mayRead(rule *Rule, q *Require, guarded resource.Name) bool {
	read := func(variable string, paths ...[]string) bool {
		return slices.ContainsFunc(paths, func(path []string) bool {
			return overlaps(q.Condition, variable, path) || overlaps(rule.When, variable, path) || overlaps(p.When, variable, path)
		})
	}
	if guarded != resource.Resize {
		return read(expr.Object, []string{"spec", "replicas"})
	}
	if read(expr.Object, []string{"spec", pod.Regular}, []string{"spec", pod.Init}, []string{"spec", "resources"}) {
		return true
	}
	if rule.EachItem != nil && slices.Contains([]string{pod.Regular, pod.Init}, rule.EachItem.last()) {
		return read(expr.Item, []string{"resources"}, []string{"resizePolicy"})
	}
	return read(expr.Container, []string{"resources"}, []string{"resizePolicy"}) ||
		(rule.EachItem != nil && rule.EachItem.last() == "resizePolicy")
}

// overlaps reports whether an expression may read a path, something in it, or something that holds it.
func overlaps(e *expr.Expr, variable string, path []string) bool {
	return e != nil && slices.ContainsFunc(e.Reads(variable), func(read []string) bool {
		shared := min(len(read), len(path))
		return slices.Equal(read[:shared], path[:shared])
	})
}
