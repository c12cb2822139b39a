package export

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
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
		rule := apiserver.RuleFor(target.Resource, target.Version, apiserver.ScopeOf(target.Resource), target.Operations)
		constraints.ResourceRules = append(constraints.ResourceRules, admissionv1.NamedRuleWithOperations{RuleWithOperations: rule})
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
	if slices.ContainsFunc(u.targets, func(t policy.Target) bool { return apiserver.WritesAtStart(t.Resource) }) {
		require("not-the-api-server", apiserver.IsAnothersRequest)
	}
	require("applies", u.condition)
	return constraints, conditions
}
