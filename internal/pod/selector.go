package pod

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"graft.sh/graft/internal/jsontree"
)

// Labels returns an object's labels.
func Labels(object *jsontree.Node) labels.Set {
	set := labels.Set{}
	for _, label := range object.At("metadata", "labels").Children() {
		set[label.Key()] = label.Str()
	}
	return set
}

// LeavesSelector reports whether a change of labels takes a Pod out of a
// workload's selector. The workload then makes another in its place.
func LeavesSelector(workload *jsontree.Node, before, after labels.Set) bool {
	var written metav1.LabelSelector
	var err error
	if text := []byte(workload.At("spec", "selector").JSON()); workload.Get("kind").Str() == "ReplicationController" {
		err = json.Unmarshal(text, &written.MatchLabels)
	} else {
		err = json.Unmarshal(text, &written)
	}
	selector, invalid := metav1.LabelSelectorAsSelector(&written)
	return err == nil && invalid == nil && selector.Matches(before) && !selector.Matches(after)
}
