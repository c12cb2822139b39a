package mutate_test

import (
	"fmt"
	"testing"

	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/simulate"
	"graft.sh/graft/pkg/mutate"
)

func TestANilClusterFailsOnlyTheRulesThatAskItSomething(t *testing.T) {
	const owned = `{"metadata":{"ownerReferences":[{"apiVersion":"apps/v1","kind":"ReplicaSet","name":"a","uid":"1"}]}}`
	setTo := func(value string) string {
		return fmt.Sprintf("- {name: r, set: {metadata: {labels: {a: %q}}}}\n", value)
	}
	run := func(rules string) (mutate.Decision, error) {
		return load(t, "pods", rules).Mutate(t.Context(), review(t, simulate.Admission{Resource: resource.Pods, Object: owned}), nil)
	}
	for _, rules := range []string{
		setTo("${namespaceObject.metadata.name}"),
		setTo("${lookup('configmaps', 'a', 'b').hasValue()}") + "lookups: [configmaps]",
		setTo("${call('c', 1)}") + "calls: {c: {url: 'https://c.example'}}",
		"- {name: r, lineage: {}}",
	} {
		_, err := run(rules)
		expectText(t, fmt.Sprint(err), `rule "r"`, "the Cluster is nil")
	}
	if decision, err := run(setTo("b")); err != nil || decision.Patch == nil {
		t.Errorf("a rule that asks nothing gave %+v, %v", decision, err)
	}
}
