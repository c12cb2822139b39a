package serve

import (
	"slices"

	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/serve/rights"
)

// neededRights are those that a replica uses whatever its policies are, or to judge a request that does not hold its object.
func (r *replica) neededRights() []rights.Right {
	const admission = "admissionregistration.k8s.io"
	at := func(group, plural, namespace, name string) resource.Selection {
		return resource.Selection{Resource: resource.Name{Group: group, Resource: plural}, Namespace: namespace, Name: name}
	}
	needed := slices.Concat(
		rights.To(at(admission, "mutatingwebhookconfigurations", "", r.Configurations), "get", "list", "watch", "patch"),
		rights.To(at(admission, "validatingwebhookconfigurations", "", r.Configurations), "get", "list", "watch", "patch"),
		rights.To(at("", "namespaces", "", ""), "get", "list", "watch"),
		rights.To(at("", "serviceaccounts", "", ""), "get"),
		rights.To(at("", "pods", "", ""), "get"),
		rights.To(at("apps", "replicasets", "", ""), "get"),
		rights.To(at("", "configmaps", r.Namespace, ""), "get", "list", "watch", "create"),
		rights.To(at("", "configmaps", r.Namespace, r.Certs.State), "update"),
		rights.To(at("", "configmaps", r.Namespace, r.PolicyState), "update"),
		rights.To(at("", "secrets", r.Namespace, r.Certs.Secret), "get", "list", "watch"),
		rights.To(at("discovery.k8s.io", "endpointslices", r.Namespace, ""), "list", "watch"),
	)
	if r.Certs.External {
		return needed
	}
	return slices.Concat(needed,
		rights.To(at("", "secrets", r.Namespace, ""), "create"), rights.To(at("", "secrets", r.Namespace, r.Certs.Secret), "update"))
}
