package mutate

import (
	"slices"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// selects reports whether the policy's selectors take in an object, as it is for this request.
// The API server has done that for the request as a whole, but not for the stored object alone.
func (r *run) selects(object *jsontree.Node) (bool, error) {
	of, labels := r.request.Resource, pod.Labels(object)
	matches := slices.DeleteFunc(slices.Clone(r.policy.Match), func(m policy.Match) bool {
		return !m.Covers(of, r.request.Operation) && !slices.Contains(m.Guarded, of)
	})
	all := len(matches)
	matches = slices.DeleteFunc(matches, func(m policy.Match) bool { return !apiserver.Selects(&m.ObjectSelector, labels) })
	switch isNamespace := resource.Parent(of) == resource.Namespaces; {
	case all == 0:
		return true, nil // with --inject-only the entries are the user's, and may send anything
	case !apiserver.CarriesParent(of):
		return true, nil // its labels cannot have changed, since it has none
	case len(matches) == 0:
		return false, nil
	case !isNamespace && (len(matches) == all || r.request.Namespace == ""):
		return true, nil // one of them selects the namespace, or the request would not be here
	case !isNamespace:
		namespace, err := r.Namespace()
		if err != nil {
			return false, err
		}
		labels = pod.Labels(namespace)
	}
	return slices.ContainsFunc(matches, func(m policy.Match) bool { return apiserver.Selects(&m.NamespaceSelector, labels) }), nil
}
