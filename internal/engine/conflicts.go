package engine

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"graft.sh/graft/internal/engine/merge"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/shape"
)

// An addition is something that a rule put in the object.
type addition struct {
	merge.Addition
	rule *Rule
}

// dropConflicts takes out of the additions what would get the object refused. It comes after
// the last rule, which may have supplied what an earlier one needs.
func (r *run) dropConflicts() {
	var declared sets.Set[*jsontree.Node]
	if templates := r.declaredTemplates(r.request.Object); templates != nil {
		declared = sets.New(templates...)
	}
	for _, added := range slices.Backward(r.additions) {
		if added.Node.Removed() {
			continue
		}
		r.rule = added.rule
		// A template that the policy declares is judged as a Pod. Of another, the controller may add to it.
		within := added.Node
		for within != r.request.Object && !declared.Has(within) {
			within = within.Parent()
		}
		if _, isSidecar := added.rule.Action.(*Sidecar); isSidecar {
			r.checkSidecar(within, added.Node)
		} else {
			r.dropConflictsIn(within, added.Shape, added.Node)
		}
	}
}

func (r *run) dropConflictsIn(object *jsontree.Node, s *shape.Shape, value *jsontree.Node) {
	if s == nil || (s.Kind == shape.Any && s.Type == "") {
		return
	}
	if s.Kind == shape.List || s.Type != "" {
		for i := len(value.Children()) - 1; i >= 0 && !value.Removed(); i-- {
			kid, inner := value.Children()[i], s.Elem
			if s.Kind != shape.List {
				inner = s.Field(kid.Key())
			}
			r.dropConflictsIn(object, inner, kid)
		}
	}
	if value.Removed() {
		return
	}
	if why := apiserver.Conflict(object, s, value); why != "" {
		r.leaveOut(value, why)
	}
}

// leaveOut removes a value, with the lists and maps that were added only to hold it.
// What a set has added stays, since its author would rather have a refusal, and gets a warning.
func (r *run) leaveOut(value *jsontree.Node, why string) {
	what := value.Key()
	if what == "" {
		what = "an item of " + value.Parent().Key()
	}
	if name := value.Get("name").Str(); value.Key() == "" && name != "" {
		what = fmt.Sprintf("%.63q of %s", name, value.Parent().Key())
	}
	if action, ok := r.rule.Action.(*Merge); ok && action.Overwrite {
		r.warnf("%s does not fit: %s", what, why)
		return
	}
	r.warnf("left out %s: %s", what, why)
	r.explain(target{}, "left out %s: %s", what, why)
	value.Remove()
	for holder := value.Parent(); holder.Added() && len(holder.Children()) == 0; holder = holder.Parent() {
		holder.Remove()
	}
}

func (r *run) checkSidecar(object, container *jsontree.Node) {
	mounts := shape.Container().Field("volumeMounts").Elem
	for _, mount := range container.Get("volumeMounts").Items() {
		// It would run without its data. If another policy adds the volume, a second pass adds it.
		if apiserver.Conflict(object, mounts, mount) != "" {
			r.leaveOut(container, fmt.Sprintf("it mounts volume %q, which the Pod does not have", mount.Get("name").Str()))
			return
		}
	}
	r.dropConflictsIn(object, shape.Container(), container)
	spec := container.Parent().Parent()
	if spec.Get("resources").Exists() || apiserver.IsGuaranteed([]*jsontree.Node{container}) {
		return
	}
	if own := slices.DeleteFunc(pod.Containers(spec), (*jsontree.Node).Added); len(own) > 0 && apiserver.IsGuaranteed(own) {
		r.warnf("the sidecar ends the Pod's Guaranteed quality of service; give it limits of cpu and memory, and equal requests")
	}
}
