package engine

import (
	"fmt"
	"slices"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// A target is the object, or the container or item that each has reached.
type target struct {
	node       *jsontree.Node
	changeable apiserver.Changeable
	// noun is "container", "template" or "item", or empty for the object.
	noun string
}

// isOpenTo reports whether the request lets an action change anything in the target.
func (t target) isOpenTo(action Action) bool {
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
	case r.rule.EachTemplate:
		var targets []target
		for _, template := range r.templates(object) {
			targets = append(targets, target{template, r.insideOf("spec"), "template"})
		}
		return targets
	case r.rule.EachItem != nil:
		return r.items(object, r.rule.EachItem)
	default:
		return []target{{node: object, changeable: r.leeway.Fields}}
	}
}

// insideOf says what may change in a value that lies within one of the object's fields.
func (r *run) insideOf(field string) apiserver.Changeable {
	if r.leeway.Fields.Has(field) {
		return nil
	}
	return apiserver.Changeable{}
}

// mayWriteMetadata reports whether a rule with each can reach out to the object's metadata.
func (r *run) mayWriteMetadata() bool {
	return r.rule.WritesMetadata && r.leeway.Fields.Has("metadata")
}

func (r *run) items(object *jsontree.Node, path *Path) []target {
	changeable := r.insideOf(path.First())
	var targets []target
	for _, list := range path.Find(object) {
		for _, item := range list.Items() {
			t := target{item, changeable, "item"}
			if r.isInNewDebugContainer(item) {
				t.changeable = nil
			}
			targets = append(targets, t)
		}
	}
	return targets
}

func (r *run) isInNewDebugContainer(value *jsontree.Node) bool {
	for ; r.request.Resource == resource.EphemeralContainers && value != nil; value = value.Parent() {
		if value.Parent().Key() == pod.Ephemeral {
			return r.leeway.Container(value) == nil
		}
	}
	return false
}

func (r *run) containers(object *jsontree.Node) []target {
	var containers []*jsontree.Node
	for _, template := range r.templates(object) {
		containers = append(containers, pod.Containers(template.Get("spec"))...)
	}
	targets := make([]target, 0, len(containers))
	for _, container := range containers {
		if container.Kind() == jsontree.Object {
			targets = append(targets, target{container, r.leeway.Container(container), "container"})
		}
	}
	return targets
}

// templates returns the parts of an object that have a Pod's metadata and spec.
func (r *run) templates(object *jsontree.Node) []*jsontree.Node {
	templates := r.declaredTemplates(object)
	if usual := pod.Template(object); usual != nil && !slices.Contains(templates, usual) {
		templates = append(templates, usual)
	}
	return templates
}

// declaredTemplates returns those that the policy's podTemplates lead to.
func (r *run) declaredTemplates(object *jsontree.Node) (templates []*jsontree.Node) {
	if r.policy.PodTemplates == nil {
		return nil
	}
	if _, builtin := r.request.Resource.Builtin(); builtin {
		return nil
	}
	seen := map[*jsontree.Node]bool{}
	for _, path := range r.policy.PodTemplates {
		for _, template := range path.Find(object) {
			if template.At("spec", pod.Regular).Kind() == jsontree.Array && !seen[template] {
				seen[template] = true
				templates = append(templates, template)
			}
		}
	}
	return templates
}
