package registration

import (
	"cmp"
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

// A kind is the requests that one rule of an entry can name: one operation, on one resource, in one scope.
type kind struct {
	resource  resource.Name
	version   string
	operation apiserver.Operation
	scope     admissionregistrationv1.ScopeType
}

// kindsOf returns those of a target.
func kindsOf(target policy.Target) (kinds []kind) {
	scopes := []admissionregistrationv1.ScopeType{apiserver.ScopeOf(target.Resource)}
	if scopes[0] == admissionregistrationv1.AllScopes {
		scopes = []admissionregistrationv1.ScopeType{admissionregistrationv1.NamespacedScope, admissionregistrationv1.ClusterScope}
	}
	for _, scope := range scopes {
		for _, operation := range target.Operations {
			kinds = append(kinds, kind{target.Resource, target.Version, operation, scope})
		}
	}
	return kinds
}

// hasNamespace reports whether a namespaceSelector applies.
func (k kind) hasNamespace() bool {
	return k.scope == admissionregistrationv1.NamespacedScope || resource.Parent(k.resource) == resource.Namespaces
}

// spelling tells apart the kinds that may be the same request, which an entry sends in only one form: the versions of
// a custom resource, and the two groups of events.
func (k kind) spelling() string {
	if k.resource == (resource.Name{Group: "events.k8s.io", Resource: "events"}) {
		return k.resource.Group
	}
	return k.version
}

func compareKinds(a, b kind) int {
	return cmp.Or(resource.Compare(a.resource, b.resource), cmp.Compare(a.version, b.version),
		cmp.Compare(a.scope, b.scope), cmp.Compare(a.operation, b.operation))
}

// byRule groups the kinds that differ only in their operation.
func byRule(kinds []kind) [][]kind {
	sorted := slices.Compact(slices.SortedFunc(slices.Values(kinds), compareKinds))
	return groupBy(sorted, func(k kind) kind { return kind{k.resource, k.version, "", k.scope} })
}

func rulesFor(kinds []kind) (rules []admissionregistrationv1.RuleWithOperations) {
	for _, alike := range byRule(kinds) {
		var operations []apiserver.Operation
		for _, k := range alike {
			operations = append(operations, k.operation)
		}
		rules = append(rules, apiserver.RuleFor(alike[0].resource, alike[0].version, alike[0].scope, operations))
	}
	return rules
}
