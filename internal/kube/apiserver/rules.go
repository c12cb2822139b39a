package apiserver

import (
	"cmp"
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"graft.sh/graft/internal/kube/resource"
)

// ScopeOf returns where the objects of a resource live. A custom resource may not be installed yet, so it may have either scope.
func ScopeOf(of resource.Name) admissionregistrationv1.ScopeType {
	switch t, builtin := of.Builtin(); {
	case !builtin:
		return admissionregistrationv1.AllScopes
	case t.ClusterScoped:
		return admissionregistrationv1.ClusterScope
	default:
		return admissionregistrationv1.NamespacedScope
	}
}

// RuleFor returns the rule by which a webhook or an admission policy asks for some requests. Version is that of a custom
// resource, and may be empty. If a version is named, the API server converts the others to it.
func RuleFor(
	of resource.Name, version string, scope admissionregistrationv1.ScopeType, operations []Operation,
) admissionregistrationv1.RuleWithOperations {
	t, _ := of.Builtin()
	return admissionregistrationv1.RuleWithOperations{Operations: operations, Rule: admissionregistrationv1.Rule{
		APIGroups: []string{of.Group}, APIVersions: []string{cmp.Or(t.Version, version, "*")},
		Resources: []string{of.Path()}, Scope: &scope,
	}}
}

// TopologyLabels are those of its node that the API server puts in every Binding, from 1.35 on.
func TopologyLabels() []string { return []string{corev1.LabelTopologyRegion, corev1.LabelTopologyZone} }

// IsAnothersRequest is a matchCondition that holds unless the API server itself has made the request.
const IsAnothersRequest = "request.userInfo.username != 'system:apiserver'"

// WritesAtStart reports whether an API server writes some objects of a resource as it starts, such as the Service default/kubernetes.
func WritesAtStart(of resource.Name) bool {
	return slices.Contains([]string{
		"services", "endpoints", "endpointslices.discovery.k8s.io", "namespaces", "priorityclasses.scheduling.k8s.io",
		"apiservices.apiregistration.k8s.io", "ipaddresses.networking.k8s.io", "servicecidrs.networking.k8s.io",
		"flowschemas.flowcontrol.apiserver.k8s.io", "prioritylevelconfigurations.flowcontrol.apiserver.k8s.io",
	}, of.GroupResource().String())
}
