package registration

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/kube/celtree"
)

// A part is what one entry takes: the same region of some kinds of request.
type part struct {
	kinds []kind
	region
}

// partsOf cuts the claims on each kind into no more than most regions.
func partsOf(set *admit.Set, phase admit.Phase, most int) (parts []part) {
	claims := map[kind][]*admit.Claim{}
	for _, claim := range set.Claims() {
		for _, k := range kindsOf(claim.Target) {
			if claim.Phase == phase {
				claims[k] = append(claims[k], claim)
			}
		}
	}
	places := map[string]int{}
	for _, k := range slices.SortedFunc(maps.Keys(claims), compareKinds) {
		for _, r := range regionsOf(claims[k], k.hasNamespace(), most) {
			key := fmt.Sprint(k.spelling(), r)
			if _, seen := places[key]; !seen {
				places[key], parts = len(parts), append(parts, part{region: r})
			}
			parts[places[key]].kinds = append(parts[places[key]].kinds, k)
		}
	}
	return parts
}

// maxPacked has room for a resource and the ways around its rules: its status, its scale and its bindings.
const maxPacked = 4

// pack joins parts that have the same namespaces, for when etcd has no room for an entry each. The API server must then
// tell them apart by a condition, which costs it more than a rule does. The parts must not have been cut.
func pack(parts []part) (packed []part) {
	for _, alike := range groupBy(parts, func(p part) string { return fmt.Sprint(p.kinds[0].spelling(), p.failsClosed, p.namespaces) }) {
		for few := range slices.Chunk(alike, maxPacked) {
			whole := few[0]
			if len(few) > 1 {
				whole.kinds, whole.tests = nil, nil
				for _, p := range few {
					whole.kinds, whole.timeout = append(whole.kinds, p.kinds...), max(whole.timeout, p.timeout)
					whole.tests = append(whole.tests, test{condition: p.condition()})
				}
			}
			packed = append(packed, whole)
		}
	}
	return packed
}

// condition returns CEL for whether a request in the part's namespaces belongs to it.
func (p part) condition() string {
	var either []string
	for _, alike := range byRule(p.kinds) {
		k, operations := alike[0], []string{}
		for _, same := range alike {
			operations = append(operations, celtree.Quote(string(same.operation)))
		}
		is := fmt.Sprintf("request.resource.resource == %s && request.?subResource.orValue('') == %s && request.operation in [%s]",
			celtree.Quote(k.resource.Resource), celtree.Quote(k.resource.Subresource), strings.Join(operations, ", "))
		if _, builtin := k.resource.Builtin(); !builtin {
			is += fmt.Sprintf(" && request.resource.group == %s && has(request.namespace) == %t",
				celtree.Quote(k.resource.Group), k.scope == admissionregistrationv1.NamespacedScope)
		}
		either = append(either, is)
	}
	if p.tests == nil {
		return strings.Join(either, " || ")
	}
	return "(" + strings.Join(either, " || ") + ") && (" + passes(p.tests) + ")"
}
