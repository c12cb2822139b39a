package apiserver

import (
	"slices"

	"graft.sh/graft/internal/kube/resource"
)

// OperationsOn returns the operations that admission can see for a resource.
func OperationsOn(name resource.Name) []Operation {
	_, builtin := name.Builtin()
	switch name.Subresource {
	case "":
		return []Operation{Create, Update, Delete}
	case "attach", "exec", "portforward", "proxy":
		return []Operation{Connect}
	case "binding", "eviction", "token":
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
	return slices.Contains([]string{"", "status", "ephemeralcontainers", "resize", "finalize", "approval"}, name.Subresource)
}
