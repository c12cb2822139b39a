package apiserver

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
)

// This file is [Write.Rederive] for a new Pod.

const tokenVolumePrefix = "kube-api-access-"

// isToken reports whether a volume is the one that the API server adds. Anyone can give another its name.
func isToken(volume *jsontree.Node) bool {
	sources := volume.At("projected", "sources").Items()
	return strings.HasPrefix(volume.Get("name").Str(), tokenVolumePrefix) && len(sources) == 3 &&
		sources[0].Get("serviceAccountToken").Exists() && sources[1].At("configMap", "name").Str() == "kube-root-ca.crt" &&
		sources[2].Get("downwardAPI").Exists()
}

// dropToken takes out the service account's token, which was mounted before a rule said not to.
func dropToken(spec *jsontree.Node) {
	for _, volume := range slices.Clone(spec.Get("volumes").Items()) {
		if isToken(volume) {
			volume.Remove()
		}
	}
}

// dropTokenMounts takes out the mounts of a token whose volume is gone.
func dropTokenMounts(spec *jsontree.Node) {
	if spec.Get("volumes").OnlyGrew() || !changed(spec, "volumes") {
		return
	}
	for _, container := range pod.Containers(spec) {
		for _, mount := range slices.Clone(container.Get("volumeMounts").Items()) {
			name := mount.Get("name").Str()
			if strings.HasPrefix(name, tokenVolumePrefix) && spec.Get("volumes").Find("name", name) == nil {
				mount.Remove()
			}
		}
	}
}

// dropDerivedRequests removes a request that was copied from a limit, and no longer fits it.
// It also removes a Pod's own request that is less than its containers now ask for, if its limit
// lets the server work out another.
func dropDerivedRequests(spec *jsontree.Node) {
	resized := false
	for _, container := range pod.Containers(spec) {
		resources := container.Get("resources")
		resized = resized || (!container.Added() && changed(container, "resources"))
		before, lowered := resources.Changed("limits")
		if !lowered {
			continue
		}
		for _, limit := range before.Children() {
			request, now := resources.At("requests", limit.Key()), resources.At("limits", limit.Key())
			misfits := exceeds(request, now) || (NeedsEqualLimit(limit.Key()) && !jsontree.Equal(request, now))
			if !request.Added() && jsontree.Equal(request, limit) && misfits {
				request.Remove()
			}
		}
	}
	for _, request := range slices.Clone(spec.At("resources", "requests").Children()) {
		own, _ := ReadQuantity(request)
		if needed := requested(spec, request.Key()); resized && needed.Cmp(own) > 0 && spec.At("resources", "limits").Exists() {
			request.Remove()
		}
	}
}

// NeedsEqualLimit reports whether a resource cannot be overcommitted, and so can be requested only with the same limit.
// That goes for huge pages, and for those that are not Kubernetes' own, such as a GPU.
func NeedsEqualLimit(name string) bool {
	return strings.HasPrefix(name, "hugepages-") || (strings.Contains(name, "/") && !strings.Contains(name, "kubernetes.io/"))
}

func rederiveFromClasses(spec *jsontree.Node) (warnings []string) {
	for _, derived := range [...]struct{ field, source string }{
		{"priority", "priorityClassName"}, {"preemptionPolicy", "priorityClassName"}, {"overhead", "runtimeClassName"},
	} {
		written := changed(spec, derived.field) && spec.Get(derived.field).Exists()
		if written {
			warnings = append(warnings, fmt.Sprintf("left out %s: the API server takes it from %s", derived.field, derived.source))
			before, _ := spec.Changed(derived.field)
			put(spec, derived.field, before)
		}
		if changed(spec, derived.source) {
			spec.Get(derived.field).Remove()
		}
	}
	return warnings
}

// keepServersItems takes back what a rule for each item of a list did to those that the server added,
// where that would make them invalid.
func keepServersItems(spec *jsontree.Node) (warnings []string) {
	restore := func(item *jsontree.Node, key, what string) {
		if before, changed := item.Changed(key); changed && !item.Added() {
			put(item, key, before)
			warnings = append(warnings, fmt.Sprintf("left the %s of %s as the API server made it", key, what))
		}
	}
	if changed(spec, "tolerations") {
		for _, toleration := range spec.Get("tolerations").Items() {
			if key := toleration.Get("key").Str(); slices.Contains(DefaultTaints(), key) && toleration.Get("tolerationSeconds").Exists() {
				restore(toleration, "value", "the toleration of "+key)
				restore(toleration, "effect", "the toleration of "+key)
			}
		}
	}
	if changed(spec, "volumes") {
		for _, volume := range spec.Get("volumes").Items() {
			if volume.Added() || !volume.Edited() || !isToken(volume.AsCommitted()) {
				continue
			}
			restore(volume, "name", "the token's volume")
			if !volume.Get("projected").Exists() {
				for _, key := range append(keysOf(volume, nil), "projected") {
					restore(volume, key, "the token's volume")
				}
			}
		}
	}
	return warnings
}

// keepNodePin keeps a DaemonSet's Pod tied to its node. Otherwise the controller does not find
// the Pod there, and creates others without end.
func (w Write) keepNodePin() (warnings []string) {
	const required = "requiredDuringSchedulingIgnoredDuringExecution"
	spec := w.Object.Get("spec")
	before, rewritten := spec.Changed("affinity")
	if (!rewritten && !changed(spec, "nodeName")) || !w.IsByController("daemon-set-controller") ||
		pod.ControllerOf(w.Object).Get("kind").Str() != "DaemonSet" {
		return nil
	}
	if name, moved := spec.Changed("nodeName"); moved {
		put(spec, "nodeName", name)
		warnings = append(warnings, "left out nodeName: a DaemonSet's Pod is for the node that its controller chose")
	}
	for _, term := range before.At("nodeAffinity", required, "nodeSelectorTerms").Items() {
		pin := term.Get("matchFields").Find("key", metav1.ObjectNameField)
		if pin == nil {
			continue
		}
		selector := spec.Ensure("affinity", "nodeAffinity", required)
		if len(selector.Get("nodeSelectorTerms").Items()) == 0 {
			selector.Append("nodeSelectorTerms", jsontree.Literal("{}"))
		}
		for _, term := range selector.Get("nodeSelectorTerms").Items() { // each is an alternative
			if fields := term.Get("matchFields"); !jsontree.Equal(fields.Find("key", metav1.ObjectNameField), pin) {
				if !fields.Exists() {
					fields = term.Set("matchFields", jsontree.Literal("[]"))
				}
				fields.Insert(0, pin) // the controller reads the first
			}
		}
		break
	}
	return warnings
}
