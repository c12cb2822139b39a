package apiserver

import (
	"slices"
	"strings"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
)

// OperationsOn returns the operations that admission can see for a resource.
func OperationsOn(name resource.Name) []Operation {
	_, builtin := name.Builtin()
	if slices.Contains(Bindings(), name) {
		return []Operation{Create}
	}
	switch name.Subresource {
	case "":
		return []Operation{Create, Update, Delete}
	case "attach", "exec", "portforward", "proxy":
		return []Operation{Connect}
	case "eviction", "token":
		return []Operation{Create}
	case "status", "scale":
		return []Operation{Update}
	}
	if builtin {
		return []Operation{Update}
	}
	return []Operation{Create, Update, Delete, Connect} // an aggregated API may do anything
}

// CarriesParent reports whether a request for a subresource holds the object that it is
// about. Others hold an object of their own, such as a Scale, which has no labels.
func CarriesParent(name resource.Name) bool {
	return name != Bindings()[1] &&
		slices.Contains([]string{"", "status", "ephemeralcontainers", "resize", "finalize", "approval"}, name.Subresource)
}

// Bindings returns the two resources through which a Pod gets its node.
func Bindings() []resource.Name {
	return []resource.Name{{Resource: "pods", Subresource: "binding"}, {Resource: "bindings"}}
}

// SideDoors returns the resources through which an object can be changed with no UPDATE of it, debug containers aside.
// Whether a custom resource has its two is not known.
func SideDoors(of resource.Name) (doors []resource.Name) {
	if of.Subresource != "" {
		return nil
	}
	subresources := "scale status"
	if t, builtin := of.Builtin(); builtin {
		subresources = t.Subresources
	}
	for subresource := range strings.FieldsSeq(subresources) {
		if slices.Contains([]string{"finalize", "resize", "scale", "status"}, subresource) {
			doors = append(doors, resource.Name{Group: of.Group, Resource: of.Resource, Subresource: subresource})
		}
	}
	if of == resource.Pods {
		doors = append(doors, Bindings()...)
	}
	return doors
}

// ChangedThrough returns the parts of some paths that a status update, a binding or the finalizing of a namespace can change.
// The status counts only for a path within it: a rule that reads a whole object is not about what controllers report.
func ChangedThrough(door resource.Name, paths [][]string) (changed [][]string) {
	_, builtin := door.Builtin()
	var open []string
	if builtin { // the status of a custom resource leaves its metadata alone
		open = []string{"labels", "annotations"}
	}
	if builtin && CarriesParent(door) {
		open = append(open, "finalizers", "ownerReferences")
	}
	for _, path := range paths {
		if len(path) > 0 && path[0] == "status" && door.Subresource == "status" {
			changed = append(changed, path[:min(len(path), 2)])
		}
		for _, field := range open {
			if whole := []string{"metadata", field}; jsontree.Overlap(path, whole) {
				changed = append(changed, append(whole, path[min(len(path), 2):min(len(path), 3)]...))
			}
		}
	}
	slices.SortFunc(changed, slices.Compare)
	return slices.CompactFunc(changed, jsontree.Overlap)
}
