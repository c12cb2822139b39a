package registration

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/trust"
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
}

const (
	// MaxBytes is what the entries may take up in one configuration. The rest of what etcd allows is for the stamp, and
	// for what a platform adds.
	MaxBytes = 1_450_000
	// reservedBundle is the room that each entry keeps for its caBundle. That is three of Graft's
	// CAs: the old one, the new one, and one more for a fault in the middle of a rotation.
	reservedBundle = 3 * trust.CASize
	reservedKey    = 64
)

// A Layout holds the entries of both configurations, each with its own failurePolicy and no caBundle.
type Layout map[webhookconfig.Kind][]webhookconfig.Entry

// Entries returns those for a set of policies. Their paths carry its version.
func Entries(s Settings, set *admit.Set, version string) Layout {
	layout := Layout{webhookconfig.Mutating: {}, webhookconfig.Validating: s.ownEntries()}
	phases := map[webhookconfig.Kind]admit.Phase{webhookconfig.Mutating: admit.Mutating, webhookconfig.Validating: admit.Validating}
	for configuration, phase := range phases {
		route := policy.Route{Phase: string(phase), Version: version}
		parts := partsOf(set, phase, maxRegions)
		entries := s.entriesOf(parts, route)
		if sizeOf(entries) > MaxBytes/2 {
			entries = s.entriesOf(pack(partsOf(set, phase, 0)), route)
		}
		layout[configuration] = append(layout[configuration], entries...)
	}
	return layout
}

// Size returns how many bytes the entries of some policies take up, in the fuller of the two configurations.
func Size(s Settings, specs []*policy.Spec) int {
	policies := make([]*engine.Policy, len(specs))
	for i, spec := range specs {
		policies[i] = &engine.Policy{Spec: *spec} // no rule has a say in the entries
	}
	layout := Entries(s, admit.NewSet(policies...), "")
	return max(sizeOf(layout[webhookconfig.Mutating]), sizeOf(layout[webhookconfig.Validating]))
}

func sizeOf(entries []webhookconfig.Entry) (size int) {
	for _, entry := range entries {
		size += entry.Size() + reservedBundle + reservedKey
	}
	return size
}

func (s Settings) entriesOf(parts []part, route policy.Route) (entries []webhookconfig.Entry) {
	for _, p := range parts {
		entries = append(entries, s.policyEntry(route, p.kinds, p.region))
	}
	return append(entries, s.nodeCriticalEntries(route, parts)...)
}

// policyEntry is named after what it takes, so it keeps its name for as long as that stays the same.
func (s Settings) policyEntry(route policy.Route, kinds []kind, r region) webhookconfig.Entry {
	entry := newEntry(kinds, r)
	names, prefixes := s.Exclude.Split()
	entry.NamespaceSelector.MatchExpressions = append(entry.NamespaceSelector.MatchExpressions,
		term{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: names})
	// A selector cannot say "starts with". The API server evaluates this itself,
	// so it holds while Graft is down. That costs it a conversion of each object.
	if len(prefixes) > 0 && !s.namesOnlyOthers(r.namespaces) && slices.ContainsFunc(kinds, kind.hasNamespace) {
		var tests []string
		for _, prefix := range prefixes {
			tests = append(tests, "request.namespace.startsWith('"+prefix+"')")
		}
		addCondition(&entry, "not-an-excluded-namespace", "!has(request.namespace) || !("+strings.Join(tests, " || ")+")")
	}
	s.leaveOutRecovery(&entry, kinds)
	if route.Phase == string(admit.Mutating) {
		entry.ReinvocationPolicy = new(admissionregistrationv1.IfNeededReinvocationPolicy)
	}
	route.Silence = cmp.Or(route.Silence, map[bool]policy.Silence{true: policy.Refuses, false: policy.Allows}[r.failsClosed])
	// The timeout may change without that, and a new name starts out failing open.
	nameless := entry
	nameless.TimeoutSeconds = nil
	route.Entry = digest(route.Phase, nameless)
	entry.Name, entry.ClientConfig = "policies-"+route.Entry+".graft.sh", s.address(route.Path())
	return entry
}

// namesOnlyOthers reports whether a selector lists its namespaces, none of them excluded.
func (s Settings) namesOnlyOthers(namespaces selector) bool {
	names, limited := namespaces[corev1.LabelMetadataName]
	return limited && names.isList() && !slices.ContainsFunc(names.listed, s.Exclude.Has)
}

// ownEntries cannot block Graft's recovery: one is always Ignore, and the other sees only dry runs.
func (s Settings) ownEntries() []webhookconfig.Entry {
	labelled := func(name, path string, of resource.Name, label string, failsClosed bool) webhookconfig.Entry {
		kinds := kindsOf(policy.Target{Resource: of, Operations: []apiserver.Operation{apiserver.Create, apiserver.Update}})
		entry := newEntry(kinds, region{failsClosed: failsClosed, timeout: 5})
		entry.Name, entry.ClientConfig = name, s.address(path)
		entry.ObjectSelector.MatchLabels = map[string]string{label: "true"}
		return entry
	}
	// This one is for every namespace, to warn of a policy in the wrong one.
	check := labelled("check-policy.graft.sh", policy.CheckPath, resource.ConfigMaps, policy.Label, false)
	// The right to send an Event, unlike a ConfigMap, is no right to write a policy.
	dryRun := labelled("probe.graft.sh", policy.ProbePath, resource.Name{Resource: "events"}, policy.ProbeLabel, true)
	dryRun.NamespaceSelector.MatchLabels = map[string]string{corev1.LabelMetadataName: s.Namespace}
	addCondition(&dryRun, "dry-run", "has(request.dryRun) && request.dryRun")
	return []webhookconfig.Entry{check, dryRun}
}

// newEntry spells out every default, so that it equals what the API server stores.
func newEntry(kinds []kind, r region) webhookconfig.Entry {
	entry := webhookconfig.Entry{
		Rules:                   rulesFor(kinds),
		AdmissionReviewVersions: []string{"v1"},
		SideEffects:             new(admissionregistrationv1.SideEffectClassNone),
		MatchPolicy:             new(admissionregistrationv1.Equivalent),
		FailurePolicy:           new(admissionregistrationv1.Ignore),
		TimeoutSeconds:          &r.timeout,
		NamespaceSelector:       &metav1.LabelSelector{MatchExpressions: r.namespaces.terms()},
		ObjectSelector:          &metav1.LabelSelector{},
	}
	if r.failsClosed {
		entry.FailurePolicy = new(admissionregistrationv1.Fail)
	}
	if tests := r.tests; len(tests) == 1 {
		entry.ObjectSelector.MatchExpressions = tests[0].objects.terms()
		addCondition(&entry, "matched", tests[0].condition)
	} else {
		addCondition(&entry, "matched", passes(tests))
	}
	for i, tests := range r.except {
		addCondition(&entry, fmt.Sprint("not-sent-already-", i+1), "!("+passes(tests)+")")
	}
	return entry
}

func addCondition(entry *webhookconfig.Entry, name, expression string) {
	if expression != "" {
		entry.MatchConditions = append(entry.MatchConditions, admissionregistrationv1.MatchCondition{Name: name, Expression: expression})
	}
}

func (s Settings) address(path string) admissionregistrationv1.WebhookClientConfig {
	if s.URL != "" {
		return admissionregistrationv1.WebhookClientConfig{URL: new(strings.TrimSuffix(s.URL, "/") + path)}
	}
	return admissionregistrationv1.WebhookClientConfig{
		Service: &admissionregistrationv1.ServiceReference{Namespace: s.Namespace, Name: s.Service, Port: &s.Port, Path: &path},
	}
}

// Gates returns the entries that some policies would each have alone, for the Pods that they hold up while Graft is down.
// Each path names its policy.
func Gates(s Settings, specs []*policy.Spec) (entries []webhookconfig.Entry) {
	for _, spec := range specs {
		claims := slices.DeleteFunc(admit.NewSet(&engine.Policy{Spec: *spec}).Claims(), func(c *admit.Claim) bool {
			return !c.FailsClosed || !slices.Contains(kindsOf(c.Target), podCreation())
		})
		for i, claim := range claims {
			for _, r := range gather([]*admit.Claim{claim}, true) {
				entry := s.policyEntry(policy.Route{}, []kind{podCreation()}, r)
				entry.Name, entry.ClientConfig = fmt.Sprintf("%s.%d.graft.sh", spec.Name, i), s.address(policy.MutatePath+spec.Name)
				entries = append(entries, entry)
			}
		}
	}
	return entries
}
