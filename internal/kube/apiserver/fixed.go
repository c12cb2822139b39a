package apiserver

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// Changeable lists the fields of one value that a webhook may change. An empty list allows none. Nil
// allows all, and also allows removing the value itself.
type Changeable []string

// Has reports whether a field may change.
func (c Changeable) Has(field string) bool { return c == nil || slices.Contains(c, field) }

// A Write is a CREATE or an UPDATE, as a webhook gets it.
type Write struct {
	Resource                    resource.Name
	Operation                   Operation
	Object, OldObject, UserInfo *jsontree.Node
}

// Leeway says what a request lets a webhook change. The API server would refuse
// a patch that goes beyond it, and the user's request with it.
type Leeway struct {
	// Fields are the top-level fields of the object that may change.
	Fields Changeable
	// Reason says why the rest is fixed.
	Reason string

	// container makes exceptions for a container of a spec that is otherwise fixed.
	container func(container, stored *jsontree.Node) Changeable
	oldObject *jsontree.Node
}

// Leeway returns what a webhook may change in the write.
func (w Write) Leeway() Leeway {
	isUpdate := w.Operation == Update
	replicaSets := resource.Name{Group: "apps", Resource: "replicasets"}
	switch {
	case w.Resource == resource.EphemeralContainers:
		return Leeway{Changeable{}, "only a new debug container can change", newDebugContainer, w.OldObject}
	case w.Resource == resource.Resize:
		return Leeway{Changeable{}, "only a container's resources can change", resizedContainer, w.OldObject}
	case w.Resource.Subresource == "status" && !w.IsBeingDeleted():
		return Leeway{Fields: Changeable{"metadata", "status"}, Reason: "a status update cannot change the spec"}
	case w.Resource == resource.Pods && w.IsMirrorPod():
		return Leeway{Fields: Changeable{"metadata"}, Reason: "a mirror Pod only reports what its kubelet runs"}
	case isUpdate && w.IsBeingDeleted():
		return Leeway{Fields: Changeable{}, Reason: "the object is being deleted"}
	case w.Resource == resource.Pods && isUpdate:
		return Leeway{Changeable{"metadata"}, "the spec of an existing Pod is fixed", containerWithNewImage, w.OldObject}
	case isUpdate && w.hasFixedSpec():
		return Leeway{Fields: Changeable{"metadata"}, Reason: "only the metadata of this object can be updated"}
	case w.Resource == replicaSets && w.Object.At("metadata", "ownerReferences").Exists():
		return Leeway{Fields: Changeable{"metadata"}, Reason: "the owner of a ReplicaSet replaces it if its template differs"}
	default:
		return Leeway{}
	}
}

// Container returns the fields of one of the object's containers that may change.
func (l *Leeway) Container(container *jsontree.Node) Changeable {
	switch {
	case l.container != nil:
		return l.container(container, pod.Container(pod.Spec(l.oldObject), container.Get("name").Str()))
	case l.Fields != nil:
		return Changeable{}
	default:
		return nil
	}
}

// IsBeingDeleted reports whether this updates an object that is being deleted. Such a request
// removes a finalizer, and to refuse it would strand the object.
func (w Write) IsBeingDeleted() bool {
	return w.Operation == Update && w.OldObject.At("metadata", "deletionTimestamp").Exists()
}

// IsMirrorPod reports whether a kubelet is reporting a static Pod. It checks the requester as well as
// the annotation, since anyone can write the annotation.
func (w Write) IsMirrorPod() bool {
	isNodes := func(group *jsontree.Node) bool { return group.Str() == "system:nodes" }
	return w.Object.At("metadata", "annotations", corev1.MirrorPodAnnotationKey).Exists() &&
		strings.HasPrefix(w.UserInfo.Get("username").Str(), "system:node:") &&
		slices.ContainsFunc(w.UserInfo.Get("groups").Items(), isNodes)
}

// OnlyReleases reports whether an UPDATE does nothing but remove finalizers or, for the garbage
// collector, owner references. To refuse that would strand an object.
func (w Write) OnlyReleases() bool {
	released := []string{"finalizers"}
	if name := w.UserInfo.Get("username").Str(); strings.HasSuffix(name, ":kube-system:generic-garbage-collector") ||
		name == "system:kube-controller-manager" {
		released = append(released, "ownerReferences")
	}
	now, before, fewer := w.Object.Clone(), w.OldObject.Clone(), false
	for _, list := range released {
		kept, had := now.At("metadata", list).Items(), before.At("metadata", list).Items()
		for _, item := range kept {
			if !slices.ContainsFunc(had, func(other *jsontree.Node) bool { return jsontree.Equal(item, other) }) {
				return false
			}
		}
		fewer = fewer || len(kept) < len(had)
	}
	for _, key := range append(released, "managedFields", "resourceVersion", "generation") {
		now.At("metadata", key).Remove()
		before.At("metadata", key).Remove()
	}
	return fewer && jsontree.Equal(now, before)
}

// EditsOnlyMetadata reports whether this is an UPDATE in which the requester changed nothing else.
// Edits that rules have made since do not count.
func (w Write) EditsOnlyMetadata() bool {
	return w.Operation == Update && !slices.ContainsFunc(keysOf(w.Object, w.OldObject), func(key string) bool {
		submitted, edited := jsontree.Changed(w.Object, key)
		if !edited {
			submitted = w.Object.Get(key)
		}
		return key != "metadata" && !jsontree.Equal(submitted, w.OldObject.Get(key))
	})
}

// KeepAllButMetadata takes back the edits of an UPDATE that [Write.EditsOnlyMetadata], other than those of the metadata.
func (w Write) KeepAllButMetadata() {
	for _, key := range keysOf(w.Object, w.OldObject) {
		if key != "metadata" {
			put(w.Object, key, w.OldObject.Get(key))
		}
	}
}

// hasFixedSpec reports whether rules leave all but the metadata alone. A few fields of a Job or
// a claim can change, but a rule that held a Job's suspend, say, would keep it from ever running.
func (w Write) hasFixedSpec() bool {
	switch w.Resource.String() {
	case "jobs.batch", "persistentvolumeclaims", "storageclasses.storage.k8s.io", "controllerrevisions.apps":
		return true
	case "configmaps", "secrets":
		return w.OldObject.Get("immutable").True()
	default:
		return false
	}
}

func newDebugContainer(container, stored *jsontree.Node) Changeable {
	if stored == nil && container.Parent().Key() == pod.Ephemeral {
		return nil
	}
	return Changeable{}
}

func resizedContainer(container, _ *jsontree.Node) Changeable {
	if container.Parent().Key() == pod.Ephemeral {
		return Changeable{}
	}
	return Changeable{"resources", "resizePolicy"}
}

// containerWithNewImage lets an image change only where the user is changing it,
// because a new image restarts the container.
func containerWithNewImage(container, stored *jsontree.Node) Changeable {
	if jsontree.Equal(container.Get("image"), stored.Get("image")) {
		return Changeable{}
	}
	return Changeable{"image"}
}
