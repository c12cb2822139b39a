package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/utils/clock"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/serve/handover"
	"graft.sh/graft/pkg/mutate"
)

// That sharing changes no result for a Pod is tested against a real API server, in test/oracle.

// stalled has some policies in force, in a cluster that answers no lookup.
type stalled struct {
	fixture
	inForce map[string]*mutate.Policy
}

func (s *stalled) Roster() *handover.Roster {
	return handover.Rules{}.Advance(&handover.Roster{}, handover.View{InForce: s.inForce}, time.Time{})
}

func (s *stalled) For(*policy.Spec) mutate.Cluster { return s }

func (*stalled) Get(ctx context.Context, _ resource.Name, _, _ string) (string, error) {
	<-ctx.Done()
	return "", ctx.Err()
}

// askShared makes a policy of each rule, named a, b, c and so on, and sends a review to their entry.
// It returns the patch, the denial or the fault.
func askShared(t *testing.T, entry policy.Shared, match, review string, rules ...string) string {
	s := &stalled{inForce: map[string]*mutate.Policy{}}
	for i, rule := range rules {
		text := fmt.Sprintf("{apiVersion: graft.sh/v1, kind: Policy, name: %c, match: [{%s}], rules: [{name: r, %s}]}", 'a'+i, match, rule)
		p := rig.Try(mutate.Load("p.yaml", []byte(text))).Must(t)[0]
		s.inForce[p.Name], entry.Policies = p, append(entry.Policies, p.Name)
	}
	request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, entry.Path(), strings.NewReader(review))
	request.Header.Set("Content-Type", "application/json")
	recorder := httptest.NewRecorder()
	New(Options{Policies: s, Cluster: s, Memory: shares, Metrics: NewMetrics(), Clock: clock.RealClock{}}).ServeHTTP(recorder, request)
	if recorder.Code != http.StatusOK {
		return "fault: " + recorder.Body.String()
	}
	var answer admissionv1.AdmissionReview
	rig.Must(t, json.Unmarshal(recorder.Body.Bytes(), &answer))
	if !answer.Response.Allowed {
		return "denied: " + answer.Response.Result.Message
	}
	return "allowed: " + string(answer.Response.Patch)
}

func TestASharedCheckRefusesIfOnePolicyDoes(t *testing.T) {
	const passes, faults, denies = `require: "true"`, `require: "object.nope"`, `require: "false"`
	for _, c := range []struct {
		failsClosed bool
		rules, want []string
	}{
		{true, []string{passes, passes}, []string{"allowed:"}},
		{true, []string{faults, passes}, []string{"fault:", `policy \"a\"`}},
		{true, []string{passes, faults, faults}, []string{"fault:", `policy \"b\"`}},
		{true, []string{faults, denies, denies}, []string{`denied: policy "b"`}},
		{false, []string{faults, passes}, []string{"allowed:"}},
		{false, []string{faults, denies}, []string{`denied: policy "b"`}},
	} {
		entry := policy.Shared{Webhook: policy.ValidatePath, FailsClosed: c.failsClosed}
		if err := rig.ExpectText(askShared(t, entry, "resources: [pods]", reviewOf("shop", "{}"), c.rules...), c.want...); err != nil {
			t.Errorf("%v, failing closed %t: %v", c.rules, c.failsClosed, err)
		}
	}
}

func TestUnderIgnoreAPolicyThatTimesOutLeavesTheNextItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		got := askShared(t, policy.Shared{Webhook: policy.MutatePath}, "resources: [pods], failurePolicy: Ignore, timeoutSeconds: 2",
			reviewOf("shop", `{"metadata":{}}`),
			`when: "!has(object.metadata.labels)", set: {metadata: {labels: {late: "${namespaceObject.metadata.name}"}}}`,
			`set: {metadata: {labels: {next: "yes"}}}`)
		if !strings.Contains(got, `{"next":"yes"}`) || strings.Contains(got, "late") {
			t.Errorf("got %s", got)
		}
		if took := time.Since(start); took != 1500*time.Millisecond { // of the test's own clock
			t.Errorf("the first policy had %s", took)
		}
	})
}

func TestRelabellingANamespaceDecidesWhichLaterPoliciesSeeIt(t *testing.T) {
	review := strings.Replace(reviewOf("shop", `{"metadata":{"name":"shop","labels":{"tier":"test"}}}`), `"pods"`, `"namespaces"`, 1)
	for labels, seen := range map[string]bool{"{tier: prod}": false, "{team: shop}": true} {
		got := askShared(t, policy.Shared{Webhook: policy.MutatePath, FailsClosed: true},
			"resources: [namespaces], namespaceSelector: {matchLabels: {tier: test}}", review,
			"set: {metadata: {labels: "+labels+"}}", `set: {metadata: {annotations: {seen: "yes"}}}`)
		if !strings.HasPrefix(got, "allowed: [") || strings.Contains(got, "seen") != seen {
			t.Errorf("after %s: got %s", labels, got)
		}
	}
}
