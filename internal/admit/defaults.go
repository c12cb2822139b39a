package admit

import (
	"slices"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
)

// Each policy sees the API server's defaults in what the earlier ones wrote. But those are Graft's idea of them,
// which may not be this server's. So they are taken out again, and the server fills in its own.

// An assumption is a default that was filled in.
type assumption struct {
	node *jsontree.Node
	text string
}

// assumeDefaults readies the object for another policy.
func (m *mutation) assumeDefaults() {
	object := m.request.Object
	if !object.Edited() {
		return
	}
	for _, node := range object.Filled(func() { apiserver.Settle(m.request.Resource, object) }) {
		m.assumed = append(m.assumed, assumption{node, node.AsCommitted().JSON()})
	}
	object.Commit()
}

// forgetDefaults keeps a default only if the server would now work out another, as it would the pull policy of an
// image whose tag a later policy has replaced.
func (m *mutation) forgetDefaults() {
	if m.assumed == nil {
		return
	}
	object, isAssumed := m.request.Object, map[*jsontree.Node]bool{}
	for _, a := range m.assumed {
		isAssumed[a.node] = true
	}
	object.Commit()
	removed := removeUnchanged(m.assumed)
	apiserver.Settle(m.request.Resource, object)
	refilled := slices.DeleteFunc(removed, func(a assumption) bool {
		holder, path := a.node, []string{}
		for ; isAssumed[holder]; holder = holder.Parent() {
			path = slices.Insert(path, 0, holder.Key())
		}
		return !jsontree.Includes(holder.At(path...), jsontree.Literal(a.text))
	})
	object.Revert()
	removeUnchanged(refilled)
}

// removeUnchanged returns those that it has removed, in their order.
func removeUnchanged(assumed []assumption) (removed []assumption) {
	for _, a := range slices.Backward(assumed) {
		if !a.node.Removed() && a.node.JSON() == a.text {
			a.node.Remove()
			removed = append(removed, a)
		}
	}
	slices.Reverse(removed)
	return removed
}
