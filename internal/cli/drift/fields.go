package drift

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
)

// fields are the values of a Pod, by paths such as spec.containers[app].image. An item of a list has a field of its own.
type fields map[string]string

// fieldsOf leaves out what is added to a Pod after admission, and what differs between two that are alike.
func fieldsOf(text string) fields {
	// The typed Pod spells each quantity in one way, and drops what is empty.
	var typed corev1.Pod
	_ = json.Unmarshal([]byte(text), &typed) // a value of the wrong type would not have been stored, and so differs
	spec := &typed.Spec
	spec.NodeName, spec.EphemeralContainers, spec.SchedulingGates, spec.DeprecatedServiceAccount = "", nil, nil, ""
	delete(typed.Annotations, admit.ChangedBy)
	delete(typed.Annotations, pod.OriginalImages)
	canonical, _ := json.Marshal(typed) // API types always marshal
	object, all := jsontree.Literal(string(canonical)), fields{}
	all.add("metadata.labels", object.At("metadata", "labels"))
	all.add("metadata.annotations", object.At("metadata", "annotations"))
	all.add("spec", object.Get("spec"))
	return all
}

func (f fields) add(path string, value *jsontree.Node) {
	switch items := value.Items(); {
	case value.Kind() == jsontree.Object:
		for _, member := range value.Children() {
			f.add(path+"."+member.Key(), member)
		}
	case len(items) > 0 && items[0].Kind() == jsontree.Object:
		for _, item := range items {
			name := item.Get("name").Str()
			if strings.HasPrefix(name, "kube-api-access-") {
				continue
			}
			at := path + "[" + cmp.Or(item.Get("mountPath").Str(), name, item.JSON()) + "]"
			for f[at] != "" { // a variable may be repeated
				at += "+"
			}
			f[at] = "{}"
			f.add(at, item)
		}
	case value.Exists():
		f[path] = value.JSON()
	}
}

// differences returns the paths at which two Pods differ, sorted.
func (f fields) differences(other fields) []string {
	both := maps.Clone(f)
	maps.Copy(both, other)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(both)), func(path string) bool { return f[path] == other[path] })
}

// isWithin reports whether a path is one of some, or in an item that is.
func isWithin(path string, paths map[string]bool) bool {
	for i, c := range path {
		if c == ']' && paths[path[:i+1]] {
			return true
		}
	}
	return paths[path]
}

// outermost leaves out the fields of items that are listed themselves. It gives nil for no paths.
func outermost(sorted []string) (outer []string) {
	listed := map[string]bool{}
	for _, path := range sorted {
		if !isWithin(path, listed) {
			outer, listed[path] = append(outer, path), true
		}
	}
	return outer
}

func isMetadata(path string) bool { return strings.HasPrefix(path, "metadata.") }

// isMutable reports whether an update of a Pod can change a field.
func isMutable(path string) bool {
	return strings.HasSuffix(path, "].image") || strings.Contains(path, ".resources.") ||
		slices.ContainsFunc([]string{"tolerations", "activeDeadlineSeconds", "nodeSelector", "affinity.nodeAffinity"},
			func(field string) bool { return strings.HasPrefix(path, "spec."+field) })
}
