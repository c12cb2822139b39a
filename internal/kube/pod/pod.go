// Package pod finds its way around Pods and pod templates.
package pod

import (
	"slices"

	"graft.sh/graft/internal/jsontree"
)

// The lists of a Pod's spec that hold containers.
const (
	Init      = "initContainers"
	Regular   = "containers"
	Ephemeral = "ephemeralContainers"
)

// Template returns the part of object that has a Pod's metadata and spec: a Pod
// itself, or a workload's template. It returns nil if there is none.
func Template(object *jsontree.Node) *jsontree.Node {
	for _, path := range [...][]string{nil, {"spec", "template"}, {"spec", "jobTemplate", "spec", "template"}, {"template"}} {
		if template := object.At(path...); template.At("spec", Regular).Kind() == jsontree.Array {
			return template
		}
	}
	return nil
}

// Spec returns the spec of object's [Template].
func Spec(object *jsontree.Node) *jsontree.Node { return Template(object).Get("spec") }

// Containers returns every container of a spec, in the order that they start.
func Containers(spec *jsontree.Node) []*jsontree.Node {
	return slices.Concat(spec.Get(Init).Items(), spec.Get(Regular).Items(), spec.Get(Ephemeral).Items())
}

// Container returns the container of any sort that has a name, or nil.
func Container(spec *jsontree.Node, name string) *jsontree.Node {
	for _, list := range [...]string{Regular, Init, Ephemeral} {
		if container := spec.Get(list).Find("name", name); container != nil {
			return container
		}
	}
	return nil
}

// MissingVolumes names the volumes that an object's containers mount and its Pods lack.
func MissingVolumes(object *jsontree.Node) (names []string) {
	spec, claims := Spec(object), object.At("spec", "volumeClaimTemplates").Items()
	for _, container := range Containers(spec) {
		for _, mount := range container.Get("volumeMounts").Items() {
			name := mount.Get("name").Str()
			claimed := slices.ContainsFunc(claims, func(claim *jsontree.Node) bool { return claim.At("metadata", "name").Str() == name })
			if !claimed && spec.Get("volumes").Find("name", name) == nil && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// IsWindows reports whether a spec asks for a Windows node.
func IsWindows(spec *jsontree.Node) bool {
	if name := spec.At("os", "name"); name.Exists() {
		return name.Str() == "windows"
	}
	for _, label := range osLabels {
		if spec.At("nodeSelector", label).Str() == "windows" {
			return true
		}
	}
	// A node need match only one term, so the Pod is sure to run on Windows only if every term demands
	// it.
	terms := spec.At("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms").Items()
	for _, term := range terms {
		if !slices.ContainsFunc(term.Get("matchExpressions").Items(), demandsWindows) {
			return false
		}
	}
	return len(terms) > 0
}

var osLabels = []string{"kubernetes.io/os", "beta.kubernetes.io/os"}

func demandsWindows(expression *jsontree.Node) bool {
	values := expression.Get("values").Items()
	return slices.Contains(osLabels, expression.Get("key").Str()) && expression.Get("operator").Str() == "In" &&
		len(values) == 1 && values[0].Str() == "windows"
}
