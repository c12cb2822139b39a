package engine

import (
	"slices"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/shape"
)

// dropTwins is for a rule that changes the key of an item, such as a port's number. A manifest that is
// applied again brings the item back beside the changed one, and the rule makes a twin of that.
func (r *run) dropTwins(targets []target) {
	if r.request.Operation != apiserver.Update || (!r.rule.EachContainer && r.rule.EachItem == nil) {
		return
	}
	list := shape.PodSpec().Field(pod.Regular)
	if r.rule.EachItem != nil {
		list = r.rule.EachItem.Shape
	}
	if list.Kind != shape.List {
		return
	}
	for _, t := range targets {
		isRekeyed := slices.ContainsFunc(list.Keys, func(key string) bool {
			_, changed := t.node.Changed(key)
			return changed
		})
		isTwin := func(other *jsontree.Node) bool {
			return other != t.node && (apiserver.Stores(list.Elem, other, t.node) || jsontree.Includes(other, t.node))
		}
		if isRekeyed && !t.node.Removed() && slices.ContainsFunc(t.node.Parent().Items(), isTwin) {
			t.node.Remove()
		}
	}
}
