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

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
)

// stalled has some policies in force, in a cluster that answers no lookup.
type stalled struct{ fixture }

func (*stalled) Get(ctx context.Context, _ resource.Selection, _, _ string) (string, error) {
	<-ctx.Done()
	return "", ctx.Err()
}

// ask makes a policy of each rule, named a, b, c and so on, and sends a review to a path.
// It returns the patch, the denial or the fault.
func ask(t *testing.T, path, match, review string, rules ...string) string {
	s := &stalled{}
	for i, rule := range rules {
		text := fmt.Sprintf("{apiVersion: graft.sh/v1, kind: Policy, name: %c, match: [{%s}], rules: [{name: r, %s}]}", 'a'+i, match, rule)
		s.policies = append(s.policies, rig.Try(engine.Load("p.yaml", []byte(text))).Must(t)...)
	}
	request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, path, strings.NewReader(review))
	request.Header.Set("Content-Type", "application/json")
	recorder := httptest.NewRecorder()
	New(Options{Gate: s, Exposed: func() {}, Policies: s, Cluster: s, Memory: shares, Metrics: NewMetrics(), Clock: clock.RealClock{}}).ServeHTTP(recorder, request)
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

func TestAFaultFollowsItsOwnPolicyWhicheverEntryCalls(t *testing.T) {
	const passes, faults, denies = `require: "true"`, `require: "object.nope"`, `require: "false"`
	const closed, open = "/chain/validate/fail/1/a", "/chain/validate/ignore/1/a"
	for _, c := range []struct {
		path, failure string
		rules, want   []string
	}{
		{closed, "Fail", []string{passes, passes}, []string{"allowed:"}},
		{closed, "Fail", []string{passes, faults, faults}, []string{"fault:", `policy \"b\"`}},
		{closed, "Fail", []string{faults, denies, denies}, []string{`denied: policy "b"`, `policy "c"`}},
		{closed, "Ignore", []string{faults, passes}, []string{"allowed:"}},
		{open, "Ignore", []string{faults, passes}, []string{"allowed:"}},
		{open, "Ignore", []string{faults, denies}, []string{`denied: policy "b"`}},
		{open, "Fail", []string{faults}, []string{`denied: policy "a"`}},
		// An entry of the user's own runs one policy, and decides for itself.
		{"/validate/a", "Ignore", []string{faults, denies}, []string{"fault:"}},
		{"/validate/a", "Fail", []string{passes, denies}, []string{"allowed:"}},
		// These are the paths of 0.2.0.
		{"/shared/validate/fail/a/b", "Fail", []string{passes, denies}, []string{`denied: policy "b"`}},
		{"/node-critical/validate", "Fail", []string{faults}, []string{`denied: policy "a"`}},
		{"/shared/workloads/ignore/a/b", "Fail", []string{passes, denies}, []string{"allowed:"}},
		{"/workloads/a", "Fail", []string{denies}, []string{"allowed:"}},
	} {
		if err := rig.ExpectText(ask(t, c.path, "resources: [pods], failurePolicy: "+c.failure, reviewOf("shop", "{}"), c.rules...), c.want...); err != nil {
			t.Errorf("%v under %s, at %s: %v", c.rules, c.failure, c.path, err)
		}
	}
}

func TestUnderIgnoreAPolicyThatTimesOutLeavesTheNextItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		got := ask(t, "/chain/mutate/ignore/1/a?timeout=2s", "resources: [pods], failurePolicy: Ignore, timeoutSeconds: 2",
			reviewOf("shop", `{"metadata":{}}`),
			`set: {metadata: {labels: {late: "${namespaceObject.metadata.name}"}}}`, `set: {metadata: {labels: {next: "yes"}}}`)
		if !strings.Contains(got, `{"next":"yes"}`) || strings.Contains(got, "late") {
			t.Errorf("got %s", got)
		}
		if took := time.Since(start); took >= 1500*time.Millisecond { // of the test's own clock
			t.Errorf("the first policy had %s", took)
		}
	})
}

func TestRelabellingANamespaceDecidesWhichLaterPoliciesSeeIt(t *testing.T) {
	review := strings.Replace(reviewOf("shop", `{"metadata":{"name":"shop","labels":{"tier":"test"}}}`), `"pods"`, `"namespaces"`, 1)
	for labels, seen := range map[string]bool{"{tier: prod}": false, "{team: shop}": true} {
		got := ask(t, "/chain/mutate/fail/1/a", "resources: [namespaces], namespaceSelector: {matchLabels: {tier: test}}", review,
			"set: {metadata: {labels: "+labels+"}}", `set: {metadata: {annotations: {seen: "yes"}}}`)
		if !strings.HasPrefix(got, "allowed: [") || strings.Contains(got, "seen") != seen {
			t.Errorf("after %s: got %s", labels, got)
		}
	}
}
