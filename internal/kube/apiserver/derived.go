package apiserver

import (
	"slices"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
)

// Rederive brings what the API server or a controller worked out from a field in line with
// edits of that field. The server does its part before it calls webhooks and again after, but
// only where a value is absent, and it refuses one that no longer fits.
//
// It returns a warning for each edit that it had to take back. It may be called after every edit.
func (w Write) Rederive() (warnings []string) {
	w.dropLateFinalizers()
	if _, builtin := w.Resource.Builtin(); !builtin || w.Resource.Subresource != "" {
		return nil
	}
	spec := pod.Spec(w.Object)
	syncAccount(spec)
	switch {
	case w.Resource == resource.Pods && !spec.Edited(): // nothing follows from a Pod's metadata
	case w.Resource == resource.Pods && w.Operation == Create:
		if changed(spec, "serviceAccountName") && !spec.Get("serviceAccountName").Exists() {
			// The server would fill it in, but the rule would remove it again on the second pass.
			spec.Set("serviceAccountName", jsontree.Text("default"))
		}
		warnings = keepServersItems(spec)
		if changed(spec, "automountServiceAccountToken") && spec.Get("automountServiceAccountToken").False() {
			dropToken(spec)
		}
		dropTokenMounts(spec)
		dropDerivedRequests(spec)
		return slices.Concat(warnings, rederiveFromClasses(spec), w.keepNodePin())
	case w.Resource == resource.Pods:
		dropDerivedRequests(spec) // a manifest that is applied again gets them anew
	default:
		w.dropLeftovers(shape.Of(w.Resource).Field("spec"), w.Object.Get("spec"))
		w.rederiveDefaults()
		return w.keepSelectorless()
	}
	return nil
}

// dropLateFinalizers takes back those that edits have given an object that is being deleted. The server refuses a
// new one, and to put back one that the request removes would keep the object for ever.
func (w Write) dropLateFinalizers() {
	list := w.Object.At("metadata", "finalizers")
	if !list.Edited() || !w.IsBeingDeleted() {
		return
	}
	submitted := w.Object.AsParsed().At("metadata", "finalizers")
	for _, item := range slices.Clone(list.Items()) {
		if !slices.ContainsFunc(submitted.Items(), func(own *jsontree.Node) bool { return jsontree.Equal(own, item) }) {
			item.Remove()
		}
	}
	if submitted == nil {
		list.Remove()
	}
}

// keepSelectorless takes back a selector that is added to a stored, headless Service. The server gave that
// Service both IP families, which with a selector it allows only in a cluster that has both.
func (w Write) keepSelectorless() (warnings []string) {
	spec := w.Object.Get("spec")
	isHeadless := w.Resource.Resource == "services" && spec.Get("clusterIP").Str() == "None"
	if !isHeadless || w.Operation != Update || !spec.Get("selector").Added() || len(spec.Get("ipFamilies").Items()) < 2 {
		return nil
	}
	spec.Get("selector").Remove()
	return []string{"left out selector: the Service was made without one, and so has both IP families"}
}

func changed(object *jsontree.Node, key string) bool {
	_, changed := object.Changed(key)
	return changed
}

// syncAccount keeps the deprecated alias of serviceAccountName in step, or it would restore the name.
func syncAccount(spec *jsontree.Node) {
	switch {
	case changed(spec, "serviceAccountName"):
		spec.Get("serviceAccount").Remove()
	case changed(spec, "serviceAccount") && spec.Get("serviceAccount").Exists():
		spec.Set("serviceAccountName", spec.Get("serviceAccount"))
	}
}

// dropLeftovers removes what the server filled in, and no longer fits: the rollingUpdate of a
// strategy that is now Recreate, or what a Service had for another type.
func (w Write) dropLeftovers(s *shape.Shape, holder *jsontree.Node) {
	if s == nil || s.Kind != shape.Struct || s.Type == "PodSpec" {
		return
	}
	for _, member := range slices.Clone(holder.Children()) {
		field := s.Field(member.Key())
		if field == nil || member.Added() {
			continue
		}
		if filled, _ := Fills(field); filled && Conflict(w.Object, field, member) != "" && edited(holder) {
			member.Remove()
		} else if changed(holder, member.Key()) {
			w.dropLeftovers(field, member)
		}
	}
}

func edited(n *jsontree.Node) bool { return changed(n.Parent(), n.Key()) }

// rederiveDefaults mends the defaults that were worked out from another field.
func (w Write) rederiveDefaults() {
	switch spec := w.Object.Get("spec"); w.Resource.Resource {
	case "rolebindings":
		for _, subject := range w.Object.Get("subjects").Items() {
			if changed(subject, "kind") && !changed(subject, "apiGroup") {
				subject.Get("apiGroup").Remove()
			}
		}
	case "services":
		// With no address and no selector it would get both IP families, and its manifest could not be applied again.
		isBare := spec.Get("clusterIP").Str() == "None" && len(spec.Get("selector").Children()) == 0
		becameBare := w.Operation == Create && isBare && (changed(spec, "clusterIP") || changed(spec, "selector"))
		if becameBare && len(spec.Get("ipFamilies").Items()) == 1 {
			fill(spec, "ipFamilyPolicy", jsontree.Text("SingleStack"))
		}
	case "replicationcontrollers":
		labels, relabelled := spec.At("template", "metadata").Changed("labels")
		if relabelled && w.Operation == Create && !changed(spec, "selector") && jsontree.Equal(labels, spec.Get("selector")) {
			spec.Get("selector").Remove()
		}
	case "daemonsets":
		// Exactly one of the two may be above zero.
		rolling := spec.At("updateStrategy", "rollingUpdate")
		if changed(rolling, "maxSurge") && !isZero(rolling.Get("maxSurge")) && !changed(rolling, "maxUnavailable") {
			rolling.Set("maxUnavailable", jsontree.Literal("0"))
		}
	}
}

func isZero(n *jsontree.Node) bool { return !n.Exists() || n.JSON() == "0" || n.Str() == "0%" }
