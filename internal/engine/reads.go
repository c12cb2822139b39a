package engine

import (
	"slices"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/policy"
)

// Reads says what some expressions depend on.
type Reads struct {
	// Object is the variable object, and Item is what each has reached.
	Object, Item bool
	// Name is the object's name or namespace, as the request gives them.
	Name bool
	// Namespace is the variable namespaceObject, and Requester is request.userInfo.
	Namespace, Requester, OldObject, Owner bool
	// Outside is a lookup, a call or the time.
	Outside bool
	// OwnerKeys are the labels and annotations of the owner that are read.
	OwnerKeys policy.OwnerKeys
}

// readsOf returns what some expressions read. It skips any that is nil.
func readsOf(expressions ...*expr.Expr) Reads {
	var reads Reads
	for _, e := range expressions {
		if e == nil {
			continue
		}
		reads.Object = reads.Object || e.Uses(expr.Object)
		reads.Item = reads.Item || e.Uses(expr.Item) || e.Uses(expr.Container)
		reads.Name = reads.Name || readsRequest(e, "name", "namespace")
		reads.Outside = reads.Outside || e.AsksHost() || e.Uses(expr.Now)
		reads.Namespace = reads.Namespace || e.Uses(expr.NamespaceObject)
		reads.Requester = reads.Requester || readsRequest(e, "userInfo")
		reads.OldObject = reads.OldObject || e.Uses(expr.OldObject)
		reads.Owner = reads.Owner || e.Uses(expr.Owner)
		for _, path := range e.Reads(expr.Owner) {
			reads.OwnerKeys.AddPath(path)
		}
	}
	return reads
}

// readsRequest reports whether an expression may read one of the request's fields.
func readsRequest(e *expr.Expr, fields ...string) bool {
	return slices.ContainsFunc(e.Reads(expr.Request), func(path []string) bool {
		return len(path) == 0 || slices.Contains(fields, path[0])
	})
}

// addNeeds adds to a policy's needs what one of its rules reads from the cluster.
func addNeeds(needs *policy.Needs, rule *Rule) {
	needs.Namespaces = needs.Namespaces || rule.Reads.Namespace
	needs.OwnerKeys = needs.OwnerKeys.Union(rule.Reads.OwnerKeys)
	if action, ok := rule.Action.(*Lineage); ok {
		needs.AnyOwner = needs.AnyOwner || action.Walker.ThroughAny
		for _, name := range action.Walker.Through {
			needs.Owners = appendNew(needs.Owners, name)
		}
	}
}
