package mutate_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"graft.sh/graft/pkg/mutate"
)

func review(t *testing.T) *mutate.Request {
	t.Helper()
	request, err := mutate.ParseReview(`{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"7","operation":"CREATE",
		"resource":{"resource":"pods"},"namespace":"shop",
		"object":{"metadata":{"ownerReferences":[{"apiVersion":"apps/v1","kind":"ReplicaSet","name":"a","uid":"1"}]}}}}`)
	if err != nil {
		t.Fatal(err)
	}
	return request
}

func load(t *testing.T, rules string) *mutate.Policy {
	t.Helper()
	policies, err := mutate.Load("p.yaml", []byte("apiVersion: graft.sh/v1\nkind: Policy\nname: p\nmatch: [{resources: [pods]}]\nrules:\n"+rules))
	if err != nil {
		t.Fatal(err)
	}
	return policies[0]
}

func TestANilClusterFailsOnlyTheRulesThatAskItSomething(t *testing.T) {
	setTo := func(value string) string {
		return fmt.Sprintf("- {name: r, set: {metadata: {labels: {a: %q}}}}\n", value)
	}
	for _, rules := range []string{
		setTo("${namespaceObject.metadata.name}"),
		setTo("${lookup('configmaps', 'a', 'b').hasValue()}") + "lookups: [configmaps]",
		setTo("${call('c', 1)}") + "calls: {c: {url: 'https://c.example'}}",
		"- {name: r, lineage: {}}",
	} {
		_, err := load(t, rules).Mutate(t.Context(), review(t), nil)
		if text := fmt.Sprint(err); !strings.Contains(text, `rule "r"`) || !strings.Contains(text, "there is none") {
			t.Errorf("%s gave %v", rules, err)
		}
	}
	if decision, err := load(t, setTo("b")).Mutate(t.Context(), review(t), nil); err != nil || decision.Patch == nil {
		t.Errorf("a rule that asks nothing gave %+v, %v", decision, err)
	}
}

// stocked is a Lister with one ConfigMap, whose calls give back the question.
type stocked struct{ namespaces }

func (stocked) List(_ context.Context, of mutate.Resource, _ string) ([]string, error) {
	return []string{fmt.Sprintf(`{"metadata":{"name":%q}}`, of)}, nil
}

func (stocked) Call(_ context.Context, call *mutate.Call, q mutate.Question) (string, error) {
	return fmt.Sprintf(`"%s %s"`, call.URL, q.Body), nil
}

func TestARefusalIsAnsweredWithWhatTheClusterSaid(t *testing.T) {
	p := load(t, `- {name: r, require: "false", message: "${list('cm', '')[0].metadata.name} ${call('c', 1)}"}
lookups: [configmaps]
calls: {c: {url: 'https://c.example'}}`)
	var cluster mutate.Lister = stocked{}
	request := review(t)
	decision, err := p.Validate(t.Context(), request, cluster)
	const want = `"response":{"uid":"7","allowed":false,"status":{"code":403,"reason":"Forbidden",` +
		`"message":"policy \"p\", rule \"r\": configmaps https://c.example 1"}`
	if answer := string(decision.AppendReview(nil, request)); err != nil || !strings.Contains(answer, want) {
		t.Errorf("got %s, %v", answer, err)
	}
}
