package apiserver

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
)

// A Write is a request, as a webhook gets it.
type Write struct {
	Resource                    resource.Name
	Operation                   Operation
	Object, OldObject, UserInfo *jsontree.Node
}

// User returns the name of whoever made the request.
func (w Write) User() string { return w.UserInfo.Get("username").Str() }

// ControllerUsers returns the users as which a built-in controller may act. An owner reference proves nothing, since anyone can write one.
func ControllerUsers(account string) []string {
	return []string{"system:serviceaccount:kube-system:" + account, "system:kube-controller-manager"}
}

// IsByController reports whether the built-in controller that has some service account made the request.
func (w Write) IsByController(account string) bool {
	return slices.Contains(ControllerUsers(account), w.User())
}

// LetsGo reports whether this only releases an object that is being deleted. Nothing may stand in the way of that by accident.
func (w Write) LetsGo() bool { return w.IsBeingDeleted() && w.OnlyReleases() }

// DropsOnlyFinalizers reports whether this is an UPDATE that does nothing else, as the Job controller's is when a Pod has finished.
func (w Write) DropsOnlyFinalizers() bool {
	now, before := w.Object.Get("metadata"), w.OldObject.Get("metadata")
	return w.Operation == Update && len(now.Get("finalizers").Items()) < len(before.Get("finalizers").Items()) &&
		jsontree.Equal(now.Get("ownerReferences"), before.Get("ownerReferences")) && w.OnlyReleases()
}

// IsBeingDeleted reports whether this updates an object that is being deleted.
func (w Write) IsBeingDeleted() bool {
	return w.Operation == Update && w.OldObject.At("metadata", "deletionTimestamp").Exists()
}

// IsMirrorPod reports whether a kubelet is reporting a static Pod. It checks the requester as well as
// the annotation, since anyone can write the annotation.
func (w Write) IsMirrorPod() bool {
	isNodes := func(group *jsontree.Node) bool { return group.Str() == "system:nodes" }
	return w.Object.At("metadata", "annotations", corev1.MirrorPodAnnotationKey).Exists() &&
		strings.HasPrefix(w.User(), "system:node:") &&
		slices.ContainsFunc(w.UserInfo.Get("groups").Items(), isNodes)
}

// OnlyReleases reports whether an UPDATE does nothing but remove finalizers or, for the garbage
// collector, owner references. To refuse that would strand an object.
func (w Write) OnlyReleases() bool {
	released := []string{"finalizers"}
	if w.IsByController("generic-garbage-collector") {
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

// EditsOnlyMetadata reports whether this is an UPDATE that changes nothing else.
func (w Write) EditsOnlyMetadata() bool {
	return w.Operation == Update && SameBody(w.Object, w.OldObject)
}

// SameBody reports whether two objects differ only in their metadata.
func SameBody(a, b *jsontree.Node) bool {
	return !slices.ContainsFunc(keysOf(a, b), func(key string) bool { return key != "metadata" && !jsontree.Equal(a.Get(key), b.Get(key)) })
}
