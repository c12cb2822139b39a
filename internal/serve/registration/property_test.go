package registration

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	celplugin "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/webhook"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/namespace"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/object"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/rules"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/cel/environment"
	corev1listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
)

var drawnSets = flag.Int("sets", 60, "how many sets of policies to draw")

// The judge is the API server's own matcher. It is asked about Graft's entries, and about one entry for each claim.
func TestEntriesTakeJustWhatPoliciesClaimAndTakeItOnce(t *testing.T) {
	settings := Settings{Namespace: "n", Service: "s", Port: 443, Exclude: resource.SystemNamespaces()}
	var taken, shared int
	for seed := range uint64(*drawnSets) { //nolint:gosec // it is positive
		d := dice{rand.New(rand.NewPCG(seed, 0))}
		// Every tenth set is past the bounds.
		isSmall, bodies := seed%10 != 9, make([]string, 1+d.IntN(5))
		if !isSmall {
			bodies = make([]string, 60)
		}
		for i := range bodies {
			bodies[i] = d.policy()
		}
		set := setOf(t, bodies...)
		layout := Entries(settings, set, "1")
		expectAccepted(t, layout)
		for i, kind := range []webhookconfig.Kind{webhookconfig.Mutating, webhookconfig.Validating} {
			phase, isPacked := []admit.Phase{admit.Mutating, admit.Validating}[i], seed%3 == 2
			if isPacked {
				layout[kind] = settings.entriesOf(pack(partsOf(set, phase, 0)), policy.Route{Phase: string(phase), Version: "1"})
				expectAccepted(t, layout)
			}
			entries, claims := accessors(layout[kind]), accessors(entryForEach(set, phase))
			for range 150 {
				r := d.request(t)
				got, want := r.takenBy(t, entries), r.takenBy(t, claims)
				isWrong := (got.calls > 0) != (want.calls > 0) || got.failsClosed != want.failsClosed || got.timeout < want.timeout
				if isWrong || (isSmall && !isPacked && got.calls > 1) {
					t.Fatalf("seed %d, %s: the entries give %+v and the claims %+v, for %s\nof\n%s", seed, phase, got, want, r.text, strings.Join(bodies, "\n"))
				}
				taken, shared = taken+got.calls, shared+min(max(want.calls-1, 0), 1)
			}
		}
	}
	if t.Logf("%d calls; %d requests had several claims", taken, shared); shared == 0 {
		t.Error("no claims overlapped")
	}
}

func entryForEach(set *admit.Set, phase admit.Phase) (entries []webhookconfig.Entry) {
	for _, claim := range set.Claims() {
		entry := webhookconfig.Entry{
			Rules: []admissionregistrationv1.RuleWithOperations{{Operations: claim.Operations, Rule: admissionregistrationv1.Rule{
				APIGroups: []string{claim.Resource.Group}, APIVersions: []string{"*"}, Resources: []string{claim.Resource.Path()},
			}}},
			NamespaceSelector: &metav1.LabelSelector{MatchExpressions: claim.Namespaces},
			ObjectSelector:    &metav1.LabelSelector{MatchExpressions: claim.Objects},
			FailurePolicy:     new(admissionregistrationv1.Ignore), TimeoutSeconds: &claim.TimeoutSeconds,
		}
		if addCondition(&entry, "condition", claim.Condition); claim.FailsClosed {
			entry.FailurePolicy = new(admissionregistrationv1.Fail)
		}
		if claim.Phase == phase {
			entries = append(entries, entry)
		}
	}
	return entries
}

func accessors(entries []webhookconfig.Entry) (all []webhook.WebhookAccessor) {
	for i := range entries {
		all = append(all, webhook.NewMutatingWebhookAccessor("", "", &entries[i]))
	}
	return all
}

type dice struct{ *rand.Rand }

func (d dice) pick(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d dice) selector() string {
	terms := make([]string, max(d.IntN(4)-1, 0))
	for i := range terms {
		terms[i] = fmt.Sprintf("{key: %s, operator: %s}", d.pick("a", "b", "c"),
			d.pick("Exists", "DoesNotExist", "In, values: [p]", "In, values: [q]", "In, values: [p, '']", "NotIn, values: [p]", "NotIn, values: [p, q]"))
	}
	if len(terms) == 0 {
		return "{}"
	}
	return "{matchExpressions: [" + strings.Join(terms, ", ") + "]}"
}

func (d dice) policy() string {
	matches := make([]string, 1+d.IntN(4)/3)
	for i := range matches {
		matches[i] = fmt.Sprintf("{resources: [%s], operations: [%s], namespaceSelector: %s, objectSelector: %s, failurePolicy: %s, timeoutSeconds: %s}",
			d.pick("pods", "pods", "pods, widgets.example.com", "namespaces, pods", "persistentvolumes, widgets.example.com"),
			d.pick("CREATE", "CREATE, UPDATE", "CREATE, UPDATE", "UPDATE, DELETE"), d.selector(), d.selector(), d.pick("Fail", "Ignore"), d.pick("5", "5", "9"))
	}
	const sets, requires = "{name: s, set: {metadata: {annotations: {a: b}}}}", "{name: r, require: \"object.metadata.?labels.a.orValue('') != 'q'\"}"
	return fmt.Sprintf("mode: %s, match: [%s], rules: [%s]",
		d.pick("Enforce", "Enforce", "Enforce", "Warn"), strings.Join(matches, ", "), d.pick(sets, requires, sets+", "+requires))
}

func (d dice) labels() map[string]string {
	labels := map[string]string{}
	for _, key := range []string{"a", "b", "c"} {
		if value := d.pick("absent", "absent", "p", "q", ""); value != "absent" {
			labels[key] = value
		}
	}
	return labels
}

type request struct {
	*admission.VersionedAttributes
	namespaces namespace.Matcher
	text       string
}

func (d dice) request(t *testing.T) request {
	home := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: d.labels()}}
	of := rig.Try(resource.Parse(d.pick("pods", "pods", "pods", "pods/status", "widgets.example.com", "namespaces", "persistentvolumes", "deployments"))).Must(t)
	operation, within := admission.Operation(d.pick("CREATE", "UPDATE", "UPDATE", "DELETE")), home.Name
	if of.Resource == "persistentvolumes" || (of.Resource == "widgets" && d.IntN(2) == 0) {
		within = ""
	}
	draw := func(unless admission.Operation) runtime.Object {
		if operation == unless {
			return nil
		}
		drawn := &unstructured.Unstructured{}
		drawn.SetName("shop")
		drawn.SetLabels(d.labels())
		return drawn
	}
	now, before := draw(admission.Delete), draw(admission.Create)
	attributes := admission.NewAttributesRecord(now, before, schema.GroupVersionKind{}, within, "shop",
		of.GroupResource().WithVersion("v1"), of.Subresource, operation, nil, false, &user.DefaultInfo{Name: d.pick("ann", "ann", "system:node:n")})
	store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	rig.Must(t, store.Add(home))
	text := rig.Try(json.Marshal([]any{operation, of.String(), within, home.Labels, now, before})).Must(t)
	return request{
		&admission.VersionedAttributes{Attributes: attributes, VersionedObject: admission.NewLazyObject(now), VersionedOldObject: admission.NewLazyObject(before)},
		namespace.Matcher{NamespaceLister: corev1listers.NewNamespaceLister(store)}, string(text),
	}
}

type taking struct {
	calls       int
	failsClosed bool
	timeout     int32
}

var conditions = celplugin.NewConditionCompiler(environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()))

func (r request) takenBy(t *testing.T, entries []webhook.WebhookAccessor) (all taking) {
	for _, entry := range entries {
		inNamespace, _ := r.namespaces.MatchNamespaceSelector(entry, r)
		selected, _ := new(object.Matcher).MatchObjectSelector(entry, r)
		if !inNamespace || !selected || !slices.ContainsFunc(entry.GetRules(), func(rule admissionregistrationv1.RuleWithOperations) bool {
			return (&rules.Matcher{Rule: rule, Attr: r}).Matches()
		}) {
			continue
		}
		result := entry.GetCompiledMatcher(conditions).Match(t.Context(), r.VersionedAttributes, nil, nil)
		if rig.Must(t, result.Error); result.Matches {
			all.calls++
			all.failsClosed = all.failsClosed || *entry.GetFailurePolicy() == admissionregistrationv1.Fail
			all.timeout = max(all.timeout, *entry.GetTimeoutSeconds())
		}
	}
	return all
}

func TestAHullTakesAllThatItsSelectorsDo(t *testing.T) {
	for seed := range uint64(300) {
		d := dice{rand.New(rand.NewPCG(seed, 0))}
		var selectors []selector
		for range 1 + d.IntN(3) {
			var drawn metav1.LabelSelector
			rig.Must(t, yaml.Unmarshal([]byte(d.selector()), &drawn))
			if s, possible := selectorOf(drawn.MatchExpressions); possible {
				selectors = append(selectors, s)
			}
		}
		takes := func(s selector, set labels.Set) bool {
			return apiserver.Selects(&metav1.LabelSelector{MatchExpressions: s.terms()}, set)
		}
		for i := 0; i < 50 && selectors != nil; i++ {
			if set := d.labels(); !takes(hull(selectors), set) && slices.ContainsFunc(selectors, func(s selector) bool { return takes(s, set) }) {
				t.Fatalf("%v is the hull of %v, and leaves out %v", hull(selectors), selectors, set)
			}
		}
	}
}
