package pod

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"graft.sh/graft/internal/jsontree"
)

// Labels returns an object's labels.
func Labels(object *jsontree.Node) labels.Set { return setOf(object.At("metadata", "labels")) }

func setOf(written *jsontree.Node) labels.Set {
	set := labels.Set{}
	for _, label := range written.Children() {
		set[label.Key()] = label.Str()
	}
	return set
}

// LeavesSelector reports whether a change of labels takes a Pod out of a
// workload's selector. The workload then makes another in its place.
func LeavesSelector(workload *jsontree.Node, before, after labels.Set) bool {
	selector, err := metav1.LabelSelectorAsSelector(selectorOf(workload))
	return err == nil && selector.Matches(before) && !selector.Matches(after)
}

// selectorOf returns a workload's selector, or nil, which selects nothing, if it has none. A
// ReplicationController's is a plain map of labels, and defaults to those of its template.
func selectorOf(workload *jsontree.Node) (selector *metav1.LabelSelector) {
	written := workload.At("spec", "selector")
	switch {
	case workload.Get("kind").Str() != "ReplicationController":
		_ = json.Unmarshal([]byte(written.JSON()), &selector)
		return selector
	case len(written.Children()) == 0:
		return &metav1.LabelSelector{MatchLabels: Labels(Template(workload))}
	default:
		return &metav1.LabelSelector{MatchLabels: setOf(written)}
	}
}
