package mutate

import (
	"fmt"
	"slices"

	"graft.sh/graft/internal/engine/rules"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
)

// A target is the object, or the container or item that each has reached.
type target struct {
	node       *jsontree.Node
	changeable apiserver.Changeable
	// noun is "container" or "item", or empty for the object.
	noun string
}

// isOpenTo reports whether the request lets an action change anything in the target.
func (t target) isOpenTo(action rules.Action) bool {
	if t.changeable == nil {
		return true
	}
	fields := action.Writes()
	return fields == nil || slices.ContainsFunc(fields, t.changeable.Has)
}

func (t target) name() string {
	if name := t.node.Get("name").Str(); t.noun != "" && name != "" {
		return fmt.Sprintf("%s %.63q", t.noun, name)
	}
	return ""
}

// targetsIn returns the parts of an object that the present rule applies to.
func (r *run) targetsIn(object *jsontree.Node) []target {
	switch {
	case r.rule.EachContainer:
		return r.containers(object)
	case r.rule.EachItem != nil:
		return r.items(object, r.rule.EachItem)
	default:
		return []target{{node: object, changeable: r.leeway.Fields}}
	}
}

func (r *run) items(object *jsontree.Node, path *rules.Path) []target {
	var changeable apiserver.Changeable
	if !r.leeway.Fields.Has(path.First()) {
		changeable = apiserver.Changeable{}
	}
	var targets []target
	for _, list := range path.Find(object) {
		for _, item := range list.Items() {
			targets = append(targets, target{item, changeable, "item"})
		}
	}
	return targets
}

func (r *run) containers(object *jsontree.Node) []target {
	containers := pod.Containers(pod.Spec(object))
	targets := make([]target, 0, len(containers))
	for _, container := range containers {
		if container.Kind() == jsontree.Object {
			targets = append(targets, target{container, r.leeway.Container(container), "container"})
		}
	}
	return targets
}
