package pod

import (
	"cmp"
	"slices"
	"strings"

	"graft.sh/graft/internal/jsontree"
)

// Successor returns the Pod that a controller would submit in place of a stored one, as the first webhook would get it.
// What the controller, the API server and a LimitRange add to the template is taken from the stored Pod. It returns nil if the
// controller has no template.
func Successor(controller, stored *jsontree.Node) *jsontree.Node {
	template, was := Template(controller), stored.Get("metadata")
	if template == nil {
		return nil
	}
	next := fromTemplate(template, "", was.Get("namespace").Str())
	metadata, spec := next.Get("metadata"), next.Get("spec")
	take := func(into, from *jsontree.Node, keys ...string) {
		for _, key := range keys {
			if value := from.Get(key); value.Exists() {
				into.Set(key, value)
			}
		}
	}
	metadata.Set("generateName", jsontree.Text(cmp.Or(was.Get("generateName").Str(), nameOf(stored)+"-")))
	take(metadata, was, "ownerReferences")
	take(metadata.Ensure("labels"), was.Get("labels"), "controller-revision-hash", "pod-template-generation",
		"statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index", completionIndex)
	take(metadata.Ensure("annotations"), was.Get("annotations"), completionIndex)
	take(spec, stored.Get("spec"), "hostname", "subdomain", "priority", "preemptionPolicy")
	if spec.Get("serviceAccountName").Str() == "" {
		spec.Set("serviceAccountName", jsontree.Text("default"))
	}
	takeNodeTolerations(spec, stored.Get("spec"))
	switch controller.Get("kind").Str() {
	case "StatefulSet":
		take(metadata, was, "name")
		for _, claim := range controller.At("spec", "volumeClaimTemplates").Items() {
			if volume := stored.At("spec", "volumes").Find("name", nameOf(claim)); volume != nil {
				spec.Get("volumes").Find("name", nameOf(claim)).Remove()
				spec.Append("volumes", volume)
			}
		}
	case "DaemonSet":
		const required = "requiredDuringSchedulingIgnoredDuringExecution"
		take(spec.Ensure("affinity", "nodeAffinity"), stored.At("spec", "affinity", "nodeAffinity"), required)
	}
	for _, container := range Containers(spec) {
		own := Container(stored.Get("spec"), container.Get("name").Str())
		const variable = "JOB_COMPLETION_INDEX"
		if index := own.Get("env").Find("name", variable); index != nil && container.Get("env").Find("name", variable) == nil {
			container.Append("env", index)
		}
		for _, part := range []string{"requests", "limits"} {
			take(container.Ensure("resources", part), own.At("resources", part), setByLimitRange(stored, container, part)...)
		}
	}
	return next
}

const completionIndex = "batch.kubernetes.io/job-completion-index"

// setByLimitRange names a container's requests or limits that a LimitRange gave it. The API server notes those in the
// Pod, as in "LimitRanger plugin set: cpu, memory request for container app; cpu limit for init container setup".
func setByLimitRange(stored, container *jsontree.Node, part string) []string {
	_, note, _ := strings.Cut(stored.At("metadata", "annotations", "kubernetes.io/limit-ranger").Str(), ": ")
	for clause := range strings.SplitSeq(note, "; ") {
		names, where, found := strings.Cut(clause, " "+strings.TrimSuffix(part, "s")+" for ")
		if found && strings.HasSuffix(where, "container "+container.Get("name").Str()) {
			return strings.Split(names, ", ")
		}
	}
	return nil
}

// takeNodeTolerations takes those that the API server and the controller of DaemonSets add or replace.
func takeNodeTolerations(spec, from *jsontree.Node) {
	isOfNodes := func(toleration *jsontree.Node) bool {
		return strings.HasPrefix(toleration.Get("key").Str(), "node.kubernetes.io/")
	}
	for _, toleration := range slices.Clone(spec.Get("tolerations").Items()) {
		if isOfNodes(toleration) {
			toleration.Remove()
		}
	}
	for _, toleration := range from.Get("tolerations").Items() {
		if isOfNodes(toleration) {
			spec.Append("tolerations", toleration)
		}
	}
}
