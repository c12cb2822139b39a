package engine

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// A controller finds its Pods by their labels. If rules take one out of its selector, it makes another in its
// place, without end. So a new one is refused, and a stored one keeps its label.

// A relabelling is what one rule did to the labels.
type relabelling struct {
	rule          *Rule
	before, after string
}

// controller returns the reference to a controller that may select the object, or nil.
func (r *run) controller() *jsontree.Node {
	if !pod.IsSelected(r.request.Resource) {
		return nil
	}
	return pod.ControllerOf(r.request.Object)
}

// runNotingLabels runs the present rule, which mutates.
func (r *run) runNotingLabels() error {
	if r.controller() == nil {
		return r.runHeld()
	}
	object, edits := r.request.Object, r.request.Object.Edits()
	if r.labels == "" {
		r.labels = object.At("metadata", "labels").JSON()
	}
	err := r.runHeld()
	if object.Edits() == edits {
		return err
	}
	if after := object.At("metadata", "labels").AppendJSON(make([]byte, 0, 1024)); string(after) != r.labels {
		change := relabelling{r.rule, r.labels, string(after)}
		r.relabellings, r.labels = append(r.relabellings, change), change.after
	}
	return err
}

func (r *run) keepInSelector() error {
	reference := r.controller()
	if r.relabellings == nil || reference == nil {
		return nil
	}
	// Nearly all selectors only demand labels, and so are not worth a read for one that is added.
	former, present := jsontree.Literal(r.relabellings[0].before), r.request.Object.At("metadata", "labels")
	selector, err := r.selectorOf(reference, !present.OnlyGrew() && former.Exists() && !jsontree.Includes(present, former))
	if r.rule = r.relabellings[0].rule; err != nil && r.policy.Warn {
		r.warnf("not checked: %v", err)
	} else if err != nil {
		return r.fault(err)
	}
	if selector == nil {
		return nil
	}
	before, after := pod.LabelsIn(former), pod.LabelsIn(present)
	if !selector.Matches(before) {
		return nil
	}
	terms, _ := selector.Requirements()
	for _, term := range terms {
		if !term.Matches(after) {
			r.keepLabel(term.Key(), before, selector, reference)
		}
	}
	return nil
}

func (r *run) selectorOf(reference *jsontree.Node, isNeeded bool) (labels.Selector, error) {
	kind := resource.KindOf(reference)
	of := lineage.Reference{
		Resource: resource.ForKind(kind.GroupKind()), Version: kind.Version,
		Namespace: r.request.Namespace, Name: reference.Get("name").Str(), UID: reference.Get("uid").Str(),
	}
	if _, builtin := of.Resource.Builtin(); builtin && !slices.Contains(resource.Workloads(), of.Resource) {
		return nil, nil
	}
	controller, err := parseAnswer(r.cluster.Controller(r.ctx, of, isNeeded))
	if err != nil {
		return nil, fmt.Errorf("reading the selector of its controller: %w", err)
	}
	return pod.SelectorOf(controller), nil
}

func (r *run) keepLabel(key string, before labels.Set, selector labels.Selector, reference *jsontree.Node) {
	for _, change := range r.relabellings {
		if !jsontree.Equal(jsontree.Literal(change.before).Get(key), jsontree.Literal(change.after).Get(key)) {
			r.rule = change.rule
		}
	}
	selects := fmt.Sprintf("its %.63s selects by the label %s", reference.Get("kind").Str(), key)
	refusal := selects + ", and would make others without end if the rule changed that; " +
		"give the workload the rule's value, or select by another label"
	if r.request.Operation != apiserver.Update {
		r.object(refusal, func() bool { return selector.Matches(pod.Labels(r.request.Object)) })
		return
	}
	var value *jsontree.Node
	if before.Has(key) {
		value = jsontree.Text(before[key])
	}
	put(r.request.Object, "labels", key, value)
	r.warnf("left as it is: %s", selects)
}
