package engine

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/kube/apiserver"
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
