package apiserver

import (
	"slices"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// Changeable lists the fields of one value that a webhook may change. An empty list allows none. Nil
// allows all, and also allows removing the value itself.
type Changeable []string

// Has reports whether a field may change.
func (c Changeable) Has(field string) bool { return c == nil || slices.Contains(c, field) }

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
	switch {
	case w.Resource == resource.EphemeralContainers:
		return Leeway{Changeable{}, "only a new debug container can change", newDebugContainer, w.OldObject}
	case w.Resource == resource.Resize:
		return Leeway{Changeable{}, "only a container's resources can change", resizedContainer, w.OldObject}
	case w.Resource.Subresource == "status":
		return Leeway{Fields: Changeable{"metadata", "status"}, Reason: "a status update cannot change the spec"}
	case w.Resource == resource.Pods && w.IsMirrorPod():
		return Leeway{Fields: Changeable{"metadata"}, Reason: "a mirror Pod only reports what its kubelet runs"}
	case w.Resource == resource.Pods && isUpdate:
		return Leeway{Changeable{"metadata"}, "the spec of an existing Pod is fixed", containerWithNewImage, w.OldObject}
	case isUpdate && w.hasFixedSpec():
		return Leeway{Fields: Changeable{"metadata"}, Reason: "only the metadata of this object can be updated"}
	case w.Resource == resource.ReplicaSets && w.IsByController("deployment-controller"):
		return Leeway{Fields: Changeable{"metadata"}, Reason: "a Deployment replaces a ReplicaSet whose template differs"}
	default:
		return Leeway{}
	}
}

// OnlyMetadata is the Leeway of an update that has changed nothing else, and should start no rollout.
func OnlyMetadata() Leeway {
	return Leeway{Fields: Changeable{"metadata"}, Reason: "the update changes only metadata"}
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

// resizedContainer lets an init container that runs once change only if the user is resizing it, which takes 1.36.
func resizedContainer(container, stored *jsontree.Node) Changeable {
	list := container.Parent().Key()
	runsOnce := list == pod.Init && container.Get("restartPolicy").Str() != "Always"
	if list == pod.Ephemeral || (runsOnce && jsontree.Equal(container.Get("resources"), stored.Get("resources"))) {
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
