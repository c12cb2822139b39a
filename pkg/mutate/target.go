package mutate

import (
	"fmt"
	"slices"
	"strings"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// access says what a request lets a webhook change. A patch beyond it would be
// refused by the API server, and the user's request with it.
type access struct {
	// only lists the top-level fields that may change. Nil means all.
	only   []string
	reason string
	// containerFields says the same of a container, where only shuts out the spec.
	containerFields func(container, old *jsontree.Node) []string
}

var nothing, metadataOnly = []string{}, []string{"metadata"}

func accessOf(r *Request) access {
	isPod := r.Resource.GroupResource() == resource.Pods.GroupResource()
	switch {
	case r.Resource == resource.EphemeralContainers:
		return access{nothing, "only a new debug container can change", newEphemeralContainer}
	case isPod && r.Resource.Subresource == "resize":
		return access{nothing, "only a container's resources can change", resizedContainer}
	case r.Resource.Subresource == "status":
		return access{only: []string{"metadata", "status"}, reason: "a status update cannot change the spec"}
	case r.Resource == resource.Pods && isMirrorPod(r):
		return access{only: metadataOnly, reason: "a mirror Pod only reports what its kubelet runs"}
	case r.Resource == resource.Pods && r.Operation == policy.Update:
		return access{metadataOnly, "the spec of an existing Pod is fixed", containerWithNewImage}
	case r.Operation == policy.Update && hasFixedSpec(r):
		return access{only: metadataOnly, reason: "only the metadata of this object can be updated"}
	case r.Resource == resource.Name{Group: "apps", Resource: "replicasets"} && r.Object.At("metadata", "ownerReferences").Exists():
		return access{only: metadataOnly, reason: "the owner of a ReplicaSet replaces it if its template differs"}
	default:
		return access{}
	}
}

// isMirrorPod goes by the requester too, since anyone can write the annotation.
func isMirrorPod(r *Request) bool {
	return r.Object.At("metadata", "annotations", "kubernetes.io/config.mirror").Exists() &&
		strings.HasPrefix(r.User(), "system:node:") &&
		slices.ContainsFunc(r.fields.At("userInfo", "groups").Items(), func(group *jsontree.Node) bool { return group.Str() == "system:nodes" })
}

func hasFixedSpec(r *Request) bool {
	switch r.Resource.String() {
	case "jobs.batch", "persistentvolumeclaims", "storageclasses.storage.k8s.io", "controllerrevisions.apps":
		return true
	case "configmaps", "secrets":
		return r.OldObject.Get("immutable").True()
	default:
		return false
	}
}

func newEphemeralContainer(container, old *jsontree.Node) []string {
	if old == nil && container.Parent().Key() == pod.Ephemeral {
		return nil
	}
	return nothing
}

func resizedContainer(container, _ *jsontree.Node) []string {
	if container.Parent().Key() == pod.Ephemeral {
		return nothing
	}
	return []string{"resources", "resizePolicy"}
}

// containerWithNewImage lets an image change only where the user is changing it,
// because a new image restarts the container.
func containerWithNewImage(container, old *jsontree.Node) []string {
	if jsontree.Equal(container.Get("image"), old.Get("image")) {
		return nothing
	}
	return []string{"image"}
}

// A target is the object, or the container or item that each has reached.
type target struct {
	node *jsontree.Node
	// only lists the fields of node that may change. Nil means all, and node itself.
	only []string
	// noun is "container" or "item", or empty for the object.
	noun string
}

func (t target) allows(field string) bool { return t.only == nil || slices.Contains(t.only, field) }

func (t target) allowsAny(fields []string) bool {
	return t.only == nil || fields == nil || slices.ContainsFunc(fields, t.allows)
}

func (t target) name() string {
	if name := t.node.Get("name").Str(); t.noun != "" && name != "" {
		return fmt.Sprintf("%s %.63q", t.noun, name)
	}
	return ""
}

// targets returns what the current rule applies to.
func (r *run) targets() []target { return r.targetsIn(r.subject()) }

func (r *run) targetsIn(object *jsontree.Node) []target {
	switch {
	case r.rule.eachContainer:
		return r.containers(object)
	case r.rule.eachItem == nil:
		return []target{{node: object, only: r.access.only}}
	}
	var only []string
	if !(target{only: r.access.only}).allows(r.rule.eachItem.First()) {
		only = nothing
	}
	var targets []target
	for _, list := range r.rule.eachItem.Find(object) {
		for _, item := range list.Items() {
			targets = append(targets, target{item, only, "item"})
		}
	}
	return targets
}

func (r *run) containers(object *jsontree.Node) []target {
	containers := pod.Containers(pod.Spec(object))
	targets := make([]target, 0, len(containers))
	for _, container := range containers {
		t := target{node: container, noun: "container"}
		switch {
		case container.Kind() != jsontree.Object:
			continue
		case r.access.containerFields != nil:
			t.only = r.access.containerFields(container, pod.Container(pod.Spec(r.request.OldObject), container.Get("name").Str()))
		case r.access.only != nil:
			t.only = nothing
		}
		targets = append(targets, t)
	}
	return targets
}
