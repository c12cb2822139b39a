package export

import (
	"cmp"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

// selection takes in the requests for which Graft would run the policy.
func (e *exporter) selection(u *unit) (constraints *admissionv1.MatchResources, conditions []admissionv1.MatchCondition) {
	match := &e.policy.Match[u.match]
	names, prefixes := e.Exclude.Split()
	constraints = &admissionv1.MatchResources{NamespaceSelector: match.NamespaceSelector.DeepCopy()}
	constraints.NamespaceSelector.MatchExpressions = append(constraints.NamespaceSelector.MatchExpressions,
		metav1.LabelSelectorRequirement{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: names})
	if match.ObjectSelector.Size() > 0 && u.role != deniesMarked && apiserver.CarriesParent(u.targets[0].Resource) {
		constraints.ObjectSelector = &match.ObjectSelector
	}
	for _, target := range u.targets {
		constraints.ResourceRules = append(constraints.ResourceRules, admissionv1.NamedRuleWithOperations{RuleWithOperations: ruleFor(target)})
	}
	require := func(name string, condition code) {
		if condition != yes {
			conditions = append(conditions, admissionv1.MatchCondition{Name: name, Expression: layOut(condition)})
		}
	}
	var excluded []code
	for _, prefix := range prefixes { // a selector cannot say "starts with"
		excluded = append(excluded, codef("request.namespace.startsWith(%s)", quote(prefix)))
	}
	require("not-an-excluded-namespace", or("!has(request.namespace)", not(or(excluded...))))
	if slices.ContainsFunc(u.targets, func(t policy.Target) bool { return isWrittenAtStart(t.Resource) }) {
		require("not-the-api-server", "request.userInfo.username != 'system:apiserver'")
	}
	require("applies", u.condition)
	return constraints, conditions
}

// isWrittenAtStart reports whether an API server writes some objects of a resource as it starts.
func isWrittenAtStart(name resource.Name) bool {
	return slices.Contains([]string{
		"services", "endpoints", "endpointslices.discovery.k8s.io", "namespaces", "priorityclasses.scheduling.k8s.io",
		"apiservices.apiregistration.k8s.io", "ipaddresses.networking.k8s.io", "servicecidrs.networking.k8s.io",
		"flowschemas.flowcontrol.apiserver.k8s.io", "prioritylevelconfigurations.flowcontrol.apiserver.k8s.io",
	}, name.GroupResource().String())
}

func ruleFor(target policy.Target) admissionv1.RuleWithOperations {
	// A custom resource may not be installed yet, so its scope is left open.
	version, scope := cmp.Or(target.Version, "*"), admissionv1.AllScopes
	if t, builtin := target.Resource.Builtin(); builtin {
		if version, scope = t.Version, admissionv1.NamespacedScope; t.ClusterScoped {
			scope = admissionv1.ClusterScope
		}
	}
	return admissionv1.RuleWithOperations{Operations: target.Operations, Rule: admissionv1.Rule{
		APIGroups: []string{target.Resource.Group}, APIVersions: []string{version},
		Resources: []string{target.Resource.Path()}, Scope: &scope,
	}}
}
