package registration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
)

// setOf makes a policy of each body, named p0, p1 and so on.
func setOf(t *testing.T, bodies ...string) *admit.Set {
	t.Helper()
	var policies []*engine.Policy
	for i, body := range bodies {
		if !strings.Contains(body, "rules:") {
			body += ", rules: [{name: r, set: {metadata: {annotations: {a: b}}}}]"
		}
		text := fmt.Sprintf("{apiVersion: graft.sh/v1, kind: Policy, name: p%d, %s}", i, body)
		policies = append(policies, rig.Try(engine.Load("p.yaml", []byte(text))).Must(t)...)
	}
	return admit.NewSet(policies...)
}

func pods(more string) string { return "match: [{resources: [pods], " + more + "}]" }

func in(labels string) string { return "namespaceSelector: {matchLabels: {" + labels + "}}, " }

func TestPoliciesShareEntriesThatDoNotOverlap(t *testing.T) {
	for want, bodies := range map[string][]string{
		"Fail 5 ":             {pods(""), pods(in("site: a")), pods("failurePolicy: Ignore")},
		"Fail 5 site In a,b;": {pods(in("site: a")), pods(in("site: b"))},
		"Fail 5 site In a;|Fail 5 net In b;site NotIn a;": {pods(in("site: a")), pods(in("net: b"))},
		"Fail 9 site In a;|Ignore 9 site NotIn a;":        {pods("failurePolicy: Ignore, timeoutSeconds: 9"), pods(in("site: a"))},
		"Fail 30 site In a;|Ignore 1 site NotIn a;":       {pods("failurePolicy: Ignore, timeoutSeconds: 1"), pods(in("site: a") + "timeoutSeconds: 30")},
		// The timeout is the longest, and never a sum.
		"Ignore 5 ": append(slices.Repeat([]string{"mode: Warn, " + pods("")}, 6), pods("failurePolicy: Ignore")),
	} {
		var got []string
		for _, entry := range Entries(Settings{}, setOf(t, bodies...), "1")[webhookconfig.Mutating] {
			terms := entry.NamespaceSelector.MatchExpressions
			namespaces, _ := selectorOf(terms[:len(terms)-1])
			got = append(got, fmt.Sprintf("%s %d %s", *entry.FailurePolicy, *entry.TimeoutSeconds, namespaces))
		}
		if strings.Join(got, "|") != want {
			t.Errorf("got  %s\nwant %s", strings.Join(got, "|"), want)
		}
	}
}

func TestFiveHundredPoliciesFit(t *testing.T) {
	for name, match := range map[string]string{
		"each in its own namespace": in("kubernetes.io/metadata.name: n%d"),
		"each for its own app":      "objectSelector: {matchLabels: {app: a%d}}",
		"each with its own label":   "objectSelector: {matchLabels: {a%d: b}}",
	} {
		var bodies []string
		for i := range 500 {
			bodies = append(bodies, pods(fmt.Sprintf(match, i)))
		}
		layout := Entries(Settings{Namespace: "n", Service: "s", Port: 443, Exclude: resource.PlatformNamespaces()}, setOf(t, bodies...), "1")
		if size := sizeOf(layout[webhookconfig.Mutating]); size > MaxBytes/2 {
			t.Errorf("%s: they take up %d bytes", name, size)
		}
		expectAccepted(t, layout)
	}
}

// expectAccepted has the API server check the entries, and compile their conditions.
func expectAccepted(t *testing.T, layout Layout) {
	t.Helper()
	entries := slices.Concat(layout[webhookconfig.Mutating], layout[webhookconfig.Validating])
	config := &admissionregistrationv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "trial"}, Webhooks: entries}
	stored := rig.Try(cluster.AdmissionregistrationV1().MutatingWebhookConfigurations().Create(t.Context(), config, rig.DryRun)).Must(t)
	for i := range stored.Webhooks {
		stored.Webhooks[i].ReinvocationPolicy = entries[i].ReinvocationPolicy
	}
	if !sameEntries(stored.Webhooks, entries) {
		t.Error("the API server stores other entries than it is given, so they would be written again and again")
	}
}

func TestAnEntryChecksPrefixesUnlessItsSelectorRulesThemOut(t *testing.T) {
	settings := Settings{Exclude: resource.Exclusions{"openshift-*"}}
	for text, want := range map[string]int{
		"":                                 1,
		"tier=production":                  1,
		"kubernetes.io/metadata.name=shop": 0,
		"kubernetes.io/metadata.name=openshift-dns":            1,
		"kubernetes.io/metadata.name in (shop, web)":           0,
		"kubernetes.io/metadata.name in (shop, openshift-dns)": 1,
		"kubernetes.io/metadata.name notin (shop)":             1,
	} {
		namespaces, _ := selectorOf(apiserver.Terms(rig.Try(metav1.ParseToLabelSelector(text)).Must(t)))
		if got := settings.policyEntry(policy.Route{}, []kind{podCreation()}, region{namespaces: namespaces}).MatchConditions; len(got) != want {
			t.Errorf("%q has the conditions %v", text, got)
		}
	}
}
