package apiserver

import (
	"cmp"
	"fmt"
	"slices"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// The API server's own admission plugins run before any webhook, and again if one has changed the object.
// They only ever add, so what they added for a name that a rule has replaced must be taken out.

// wrote reports whether a new Pod's user wrote a field of its spec. The server notes that before its plugins run.
// If it has not, as in a preview, any field that is there counts.
func wrote(object *jsontree.Node, field string) bool {
	managers := object.At("metadata", "managedFields").Items()
	owns := func(manager *jsontree.Node) bool { return manager.At("fieldsV1", "f:spec", "f:"+field) != nil }
	return slices.ContainsFunc(managers, owns) || (len(managers) == 0 && object.AsParsed().At("spec", field).Exists())
}

// ChangeAccount gives a new Pod the pull secrets and the token of one service account, in place of another's. Either may be nil.
func ChangeAccount(object, former, next *jsontree.Node) {
	const secrets = "imagePullSecrets"
	spec := object.Get("spec")
	if !spec.Get("automountServiceAccountToken").Exists() && next.Get("automountServiceAccountToken").False() {
		dropToken(spec)
		dropTokenMounts(spec)
	}
	if wrote(object, secrets) {
		return
	}
	list := cmp.Or(next.Get(secrets), jsontree.Literal("[]")).Clone()
	for _, secret := range spec.Get(secrets).Items() {
		if name := secret.Get("name").Str(); former.Get(secrets).Find("name", name) == nil && list.Find("name", name) == nil {
			list.Insert(len(list.Items()), secret) // a rule or another webhook has added it
		}
	}
	if len(list.Items()) == 0 {
		list = nil
	}
	put(spec, secrets, list)
}

// LeaveRuntimeClass takes out of a new Pod the node selector and the tolerations that it got from a class, which may be nil.
func LeaveRuntimeClass(object, class *jsontree.Node) (warnings []string) {
	for _, field := range []string{"nodeSelector", "tolerations"} {
		given := class.At("scheduling", field)
		fromClass := slices.DeleteFunc(slices.Clone(object.At("spec", field).Children()), func(own *jsontree.Node) bool {
			isSame := func(other *jsontree.Node) bool { return other.Key() == own.Key() && jsontree.Equal(other, own) }
			return !slices.ContainsFunc(given.Children(), isSame)
		})
		if len(fromClass) > 0 && wrote(object, field) {
			const warning = "the %s of the former runtime class cannot be told from the Pod's own, and stay"
			warnings = append(warnings, fmt.Sprintf(warning, field))
			continue
		}
		for _, own := range fromClass {
			own.Remove()
		}
	}
	return warnings
}

// CallsAgain reports whether the API server is sure to call its webhooks a second time, once they have made one object into
// another. It does if its own plugins then change that too, as by mounting the token in a new container.
func CallsAgain(w Write, before *jsontree.Node) bool {
	spec, was := w.Object.Get("spec"), before.Get("spec")
	if w.Resource != resource.Pods || w.Operation != Create {
		return false
	}
	isNew := func(container *jsontree.Node) bool { return pod.Container(was, container.Get("name").Str()) == nil }
	differs := func(field string) bool { return !jsontree.Equal(spec.Get(field), was.Get(field)) }
	tolerating := w.Object.Clone()
	AddDefaultTolerations(tolerating)
	return differs("priorityClassName") || tolerating.Differs() ||
		(!spec.Get("automountServiceAccountToken").False() && slices.ContainsFunc(pod.Containers(spec), isNew))
}
