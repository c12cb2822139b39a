package doctor

import (
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"graft.sh/graft/internal/control/webhookconfig"
)

// A ValidatingAdmissionPolicy has no server that can be down. But if it denies and fails closed, a
// mistake in an expression or a missing parameter refuses every request that it matches.

const admissionPolicyID = "admission-policy"

// judgePolicy returns the subject of its verdicts too.
func (e *exam) judgePolicy(p *admissionregistrationv1.ValidatingAdmissionPolicy) (*webhook, []*verdict) {
	w := newWebhook(webhookconfig.Ref{Kind: admissionPolicies, Name: p.Name}, webhookconfig.Entry{
		Name: p.Name, FailurePolicy: p.Spec.FailurePolicy, MatchConditions: p.Spec.MatchConditions,
	})
	if !w.failsClosed() || p.Spec.MatchConstraints == nil || e.ignores(admissionPolicyID, w) {
		return w, nil
	}
	// The API server never shows token and access reviews to a policy.
	critical := slices.DeleteFunc(slices.Concat(e.criticalRequests(), startupRequests(), leaseWrites(), bootstrapRBAC()), isReview)
	const evidence = "It denies and fails closed, and matches %s. A mistake in an expression, or a missing parameter, refuses them all."
	a, severity := e.askPolicy(w, p, critical), Warning
	if a.certainty == no {
		a, severity = e.askPolicy(w, p, systemPods()), Info
	}
	v := a.finding(severity, evidence, a.resources()+" that the cluster itself writes").
		fixed("Leave those out, with excludeResourceRules or a namespaceSelector, or set failurePolicy: Ignore.")
	if reason := e.whyUnread(policyBindings, ""); v == nil && reason != "" && !slices.ContainsFunc(e.bindings, bindsTo(p)) {
		if e.askResources(w, p.Spec.MatchConstraints, critical).certainty != no {
			v = notChecked(reason)
		}
	}
	if v == nil {
		return w, nil
	}
	v.id = admissionPolicyID
	return w, []*verdict{v}
}

func isReview(req sample) bool {
	return req.resource.Group == "authentication.k8s.io" || req.resource.Group == "authorization.k8s.io"
}

func bindsTo(p *admissionregistrationv1.ValidatingAdmissionPolicy) func(admissionregistrationv1.ValidatingAdmissionPolicyBinding) bool {
	return func(b admissionregistrationv1.ValidatingAdmissionPolicyBinding) bool {
		return b.Spec.PolicyName == p.Name
	}
}

// askPolicy returns the worst answer among the bindings that deny. A request must match both the policy and a binding.
func (e *exam) askPolicy(w *webhook, p *admissionregistrationv1.ValidatingAdmissionPolicy, samples []sample) (worst answer) {
	for _, binding := range e.bindings {
		if !bindsTo(p)(binding) || !slices.Contains(binding.Spec.ValidationActions, admissionregistrationv1.Deny) {
			continue
		}
		for _, req := range samples {
			a := e.askResources(w, p.Spec.MatchConstraints, []sample{req})
			if narrower := binding.Spec.MatchResources; narrower != nil {
				if bound := e.askResources(w, narrower, []sample{req}); bound.certainty < a.certainty {
					a = bound
				}
			}
			worst = worst.orWorse(a, req)
		}
	}
	return worst
}

// askResources asks as if a policy's match were a webhook's.
func (e *exam) askResources(policy *webhook, match *admissionregistrationv1.MatchResources, samples []sample) (worst answer) {
	w := newWebhook(policy.config, webhookconfig.Entry{
		MatchPolicy: match.MatchPolicy, NamespaceSelector: match.NamespaceSelector, ObjectSelector: match.ObjectSelector,
	})
	w.MatchConditions, w.conditions = policy.MatchConditions, policy.conditions
	for _, req := range samples {
		w.Rules = rulesFor(match.ExcludeResourceRules, req.name)
		if t := req.complete(); w.matchesRules(t, req) {
			continue
		}
		w.Rules = rulesFor(match.ResourceRules, req.name)
		if len(match.ResourceRules) == 0 { // as a binding may have
			w.Rules = []admissionregistrationv1.RuleWithOperations{{
				Operations: []admissionregistrationv1.OperationType{"*"},
				Rule:       admissionregistrationv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: []string{"*/*"}},
			}}
		}
		worst = worst.orWorse(e.ask(w, req), req)
	}
	return worst
}

// rulesFor returns those rules that apply to an object of some name.
func rulesFor(named []admissionregistrationv1.NamedRuleWithOperations, name string) (rules []admissionregistrationv1.RuleWithOperations) {
	for _, rule := range named {
		if len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, name) {
			rules = append(rules, rule.RuleWithOperations)
		}
	}
	return rules
}
