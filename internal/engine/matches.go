package engine

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

// noteDeadMatches notes what a match names and can never select.
func (c *compiler) noteDeadMatches(nodes []*yaml.Node) {
	for i, match := range c.policy.Match {
		for _, target := range match.Targets {
			possible := apiserver.OperationsOn(target.Resource)
			switch {
			case !slices.ContainsFunc(possible, func(o apiserver.Operation) bool { return slices.Contains(target.Operations, o) }):
				c.defectf(nodes[i], "this match never selects %s, whose requests have the operations %v", target.Resource, possible)
			case match.ObjectSelector.Size() > 0 && !apiserver.CarriesParent(target.Resource):
				c.defectf(nodes[i], "an objectSelector cannot work for %s: its requests do not hold the labels of the object; "+
					"select by namespace, in a match of its own", target.Resource)
			}
		}
	}
}

// noteDeadRule notes what a rule is about and can never meet.
func (c *compiler) noteDeadRule(node *yaml.Node, rule *Rule) {
	isNotDelete := func(o apiserver.Operation) bool { return o != apiserver.Delete }
	onlyDeletes := !slices.ContainsFunc(c.policy.Match, func(m policy.Match) bool {
		return slices.ContainsFunc(m.Targets, func(t policy.Target) bool { return slices.ContainsFunc(t.Operations, isNotDelete) })
	})
	if onlyDeletes && rule.Reads.Object && !rule.Reads.OldObject {
		c.defectf(node, "rule %q reads object, which on a DELETE is null; read oldObject", rule.Name)
	}
	if remove, ok := rule.Action.(*Remove); ok && c.resource == resource.Pods && slices.ContainsFunc(remove.Paths, Path.IsForDebugging) {
		c.warnf(node, "rule %q: only a rule with each can change a debug container", rule.Name)
	}
}
