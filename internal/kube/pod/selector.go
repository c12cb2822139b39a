package pod

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
)

// Labels returns an object's labels.
func Labels(object *jsontree.Node) labels.Set { return LabelsIn(object.At("metadata", "labels")) }

// LabelsIn reads a map of labels.
func LabelsIn(written *jsontree.Node) labels.Set {
	set := labels.Set{}
	for _, label := range written.Children() {
		set[label.Key()] = label.Str()
	}
	return set
}

// IsSelected reports whether controllers find the objects of a resource by their labels.
func IsSelected(of resource.Name) bool {
	return of == resource.Pods || of == resource.ReplicaSets || of == resource.Name{Group: "apps", Resource: "controllerrevisions"}
}

// ControllerOf returns the reference to an object's controller, or nil.
func ControllerOf(object *jsontree.Node) *jsontree.Node {
	for _, reference := range object.At("metadata", "ownerReferences").Items() {
		if reference.Get("controller").True() {
			return reference
		}
	}
	return nil
}

// SelectorOf returns a workload's selector, or nil if it has none. A ReplicationController's is a
// plain map of labels, and defaults to those of its template.
func SelectorOf(workload *jsontree.Node) labels.Selector {
	written := workload.At("spec", "selector")
	var selector metav1.LabelSelector
	switch {
	case workload.Get("kind").Str() != "ReplicationController":
		_ = json.Unmarshal([]byte(written.JSON()), &selector) // a custom resource may mean anything by it
	case len(written.Children()) == 0:
		selector.MatchLabels = Labels(Template(workload))
	default:
		selector.MatchLabels = LabelsIn(written)
	}
	compiled, err := metav1.LabelSelectorAsSelector(&selector)
	if err != nil || compiled.Empty() {
		return nil
	}
	return compiled
}
