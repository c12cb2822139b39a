package registration

import (
	"cmp"
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

// Settings are what, beside the policies, decides the entries.
type Settings struct {
	Namespace, Service string
	Port               int32
	// URL, if set, is dialled in place of the Service.
	URL string
	// Exclude holds every namespace that policies must not see.
	Exclude resource.Exclusions
	// AdmitNodeCritical lets the Pods that a node needs be created while no replica answers.
	AdmitNodeCritical bool
	// Share lets policies that match the same requests share an entry.
	Share bool
}

// Entries returns the entries of one configuration, each with its own
// failurePolicy and no caBundle. The policies are sorted by name.
func Entries(s Settings, kind webhookconfig.Kind, policies []*policy.Spec) []webhookconfig.Entry {
	entries := []webhookconfig.Entry{}
	if kind == webhookconfig.Validating {
		entries = s.ownEntries()
	}
	ofPolicies := s.policyEntries(kind, policies)
	if s.Share {
		ofPolicies = s.share(kind, ofPolicies, policies)
	}
	return append(append(entries, ofPolicies...), s.nodeCriticalEntries(kind, policies)...)
}

func (s Settings) policyEntries(kind webhookconfig.Kind, policies []*policy.Spec) (entries []webhookconfig.Entry) {
	for _, p := range policies {
		for i, match := range p.Match {
			name := policy.EntryName(p.Name, i)
			if p.Warn {
				match.FailurePolicy = admissionregistrationv1.Ignore
			}
			switch {
			case kind == webhookconfig.Mutating && p.Mutates:
				match.Targets = onlyWrites(match.Targets)
				if match.Targets != nil {
					entry := s.policyEntry(name, policy.MutatePath+p.Name, match)
					entry.ReinvocationPolicy = new(admissionregistrationv1.IfNeededReinvocationPolicy)
					entries = append(entries, entry)
				}
			case kind == webhookconfig.Validating && p.Validates:
				entries = append(entries, s.validatingEntries(name, policy.ValidatePath+p.Name, match)...)
				if match.Covers(resource.Pods, apiserver.Create) {
					entries = append(entries, s.policyEntry("workloads."+name, policy.WorkloadsPath+p.Name, workloadsOf(match)))
				}
			}
		}
	}
	return entries
}

// validatingEntries returns the entries of a match, with the subresources that it guards.
func (s Settings) validatingEntries(name, path string, match policy.Match) []webhookconfig.Entry {
	// A Scale has no labels, so Graft applies the objectSelector to the workload itself.
	scaling := match
	scaling.Targets, scaling.ObjectSelector = nil, metav1.LabelSelector{}
	for _, guarded := range match.Guarded {
		target := policy.Target{Resource: guarded, Operations: []apiserver.Operation{apiserver.Update}}
		if apiserver.CarriesParent(guarded) {
			match.Targets = append(slices.Clip(match.Targets), target)
		} else {
			scaling.Targets = append(scaling.Targets, target)
		}
	}
	entries := []webhookconfig.Entry{s.policyEntry(name, path, match)}
	if scaling.Targets != nil {
		entries = append(entries, s.policyEntry("scale."+name, path, scaling))
	}
	return entries
}

func onlyWrites(targets []policy.Target) (writes []policy.Target) {
	for _, target := range targets {
		target.Operations = slices.DeleteFunc(slices.Clone(target.Operations), func(o apiserver.Operation) bool {
			return o != apiserver.Create && o != apiserver.Update
		})
		if len(target.Operations) > 0 {
			writes = append(writes, target)
		}
	}
	return writes
}

// workloadsOf matches what may create the Pods of a match. Its objectSelector is
// about the Pods, so Graft applies that itself.
func workloadsOf(pods policy.Match) policy.Match {
	match := policy.Match{
		NamespaceSelector: pods.NamespaceSelector, FailurePolicy: admissionregistrationv1.Ignore, TimeoutSeconds: pods.TimeoutSeconds,
	}
	writes := []apiserver.Operation{apiserver.Create, apiserver.Update}
	for _, name := range resource.Workloads() {
		match.Targets = append(match.Targets, policy.Target{Resource: name, Operations: writes})
	}
	return match
}

// Selection returns an entry that is of use only for which requests it takes in.
func Selection(match policy.Match, exclude resource.Exclusions) webhookconfig.Entry {
	return Settings{Exclude: exclude}.policyEntry("", "", match)
}

func (s Settings) policyEntry(name, path string, match policy.Match) webhookconfig.Entry {
	entry := s.entry(name, path, match)
	names, prefixes := s.Exclude.Split()
	entry.NamespaceSelector.MatchExpressions = append(entry.NamespaceSelector.MatchExpressions,
		metav1.LabelSelectorRequirement{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: names})
	// A selector cannot say "starts with". The API server evaluates this itself,
	// so it holds while Graft is down. That costs it a conversion of each object.
	if len(prefixes) > 0 && !s.namesOnlyOthers(match.NamespaceSelector) && !isAllClusterWide(match.Targets) {
		var tests []string
		for _, prefix := range prefixes {
			tests = append(tests, "request.namespace.startsWith('"+prefix+"')")
		}
		expression := "!has(request.namespace) || !(" + strings.Join(tests, " || ") + ")"
		entry.MatchConditions = []admissionregistrationv1.MatchCondition{{Name: "not-an-excluded-namespace", Expression: expression}}
	}
	entry.MatchConditions = append(entry.MatchConditions, s.recoveryConditions(&match)...)
	return entry
}

// isAllClusterWide reports whether no request for some targets can be about a namespace.
func isAllClusterWide(targets []policy.Target) bool {
	return len(targets) > 0 && !slices.ContainsFunc(targets, func(target policy.Target) bool {
		t, builtin := target.Resource.Builtin()
		return !builtin || !t.ClusterScoped || resource.Parent(target.Resource) == resource.Namespaces
	})
}

// namesOnlyOthers reports whether a selector lists its namespaces, none of them excluded.
func (s Settings) namesOnlyOthers(selector metav1.LabelSelector) bool {
	if name, ok := selector.MatchLabels[corev1.LabelMetadataName]; ok {
		return !s.Exclude.Has(name)
	}
	return slices.ContainsFunc(selector.MatchExpressions, func(term metav1.LabelSelectorRequirement) bool {
		return term.Key == corev1.LabelMetadataName && term.Operator == metav1.LabelSelectorOpIn &&
			!slices.ContainsFunc(term.Values, s.Exclude.Has)
	})
}

// ownEntries look into Graft's namespace. Neither can block its recovery: one is
// always Ignore, and the other sees only dry runs.
func (s Settings) ownEntries() []webhookconfig.Entry {
	configMaps := func(label string, failure admissionregistrationv1.FailurePolicyType, operations ...apiserver.Operation) policy.Match {
		return policy.Match{
			Targets:           []policy.Target{{Resource: resource.ConfigMaps, Operations: operations}},
			NamespaceSelector: metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: s.Namespace}},
			ObjectSelector:    metav1.LabelSelector{MatchLabels: map[string]string{label: "true"}},
			FailurePolicy:     failure, TimeoutSeconds: 5,
		}
	}
	dryRun := s.entry("probe.graft.sh", policy.ProbePath, configMaps(policy.ProbeLabel, admissionregistrationv1.Fail, apiserver.Create))
	dryRun.MatchConditions = []admissionregistrationv1.MatchCondition{
		{Name: "dry-run", Expression: "has(request.dryRun) && request.dryRun"},
	}
	policies := configMaps(policy.Label, admissionregistrationv1.Ignore, apiserver.Create, apiserver.Update)
	return []webhookconfig.Entry{s.entry("check-policy.graft.sh", policy.CheckPath, policies), dryRun}
}

// entry spells out every default, so that it equals what the API server stores.
func (s Settings) entry(name, path string, match policy.Match) webhookconfig.Entry {
	entry := webhookconfig.Entry{
		Name:                    name,
		ClientConfig:            s.address(path),
		AdmissionReviewVersions: []string{"v1"},
		SideEffects:             new(admissionregistrationv1.SideEffectClassNone),
		MatchPolicy:             new(admissionregistrationv1.Equivalent),
		FailurePolicy:           &match.FailurePolicy,
		TimeoutSeconds:          &match.TimeoutSeconds,
		NamespaceSelector:       match.NamespaceSelector.DeepCopy(),
		ObjectSelector:          match.ObjectSelector.DeepCopy(),
	}
	for _, target := range match.Targets {
		entry.Rules = append(entry.Rules, ruleFor(target))
	}
	return entry
}

func (s Settings) address(path string) admissionregistrationv1.WebhookClientConfig {
	if s.URL != "" {
		return admissionregistrationv1.WebhookClientConfig{URL: new(strings.TrimSuffix(s.URL, "/") + path)}
	}
	return admissionregistrationv1.WebhookClientConfig{
		Service: &admissionregistrationv1.ServiceReference{Namespace: s.Namespace, Name: s.Service, Port: &s.Port, Path: &path},
	}
}

func ruleFor(target policy.Target) admissionregistrationv1.RuleWithOperations {
	// A custom resource may not be installed yet, so its scope is left open. If a version is
	// named, the API server converts the others to it.
	version, scope := cmp.Or(target.Version, "*"), admissionregistrationv1.AllScopes
	if t, builtin := target.Resource.Builtin(); builtin {
		scope = admissionregistrationv1.NamespacedScope
		if t.ClusterScoped {
			scope = admissionregistrationv1.ClusterScope
		}
		version = t.Version
	}
	return admissionregistrationv1.RuleWithOperations{Operations: target.Operations, Rule: admissionregistrationv1.Rule{
		APIGroups: []string{target.Resource.Group}, APIVersions: []string{version},
		Resources: []string{target.Resource.Path()}, Scope: &scope,
	}}
}
