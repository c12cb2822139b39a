package simulate

import (
	"context"
	"errors"
	"testing"

	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/pkg/mutate"
)

type unreachable struct {
	mutate.Cluster
	reads int
}

func (u *unreachable) Get(context.Context, mutate.Resource, string, string) (string, error) {
	u.reads++
	return "", errors.New("no answer")
}

func TestANamespaceThatCannotBeReadRefusesIfAnyMatchFailsClosed(t *testing.T) {
	policies, err := mutate.Load("p.yaml", []byte(`{apiVersion: graft.sh/v1, kind: Policy, name: p, rules: [{name: r, require: "false"}], match: [
		{resources: [pods], namespaceSelector: {matchLabels: {a: b}}, failurePolicy: Ignore}, {resources: [pods], namespaceSelector: {matchLabels: {a: c}}}]}`))
	if err != nil {
		t.Fatal(err)
	}
	cluster := &unreachable{}
	result := Validate(t.Context(), policies, cluster, Admission{Resource: resource.Pods, Namespace: "shop", Object: "{}"})
	if result.Refusals == nil || cluster.reads != 1 {
		t.Errorf("after %d reads the result is %+v", cluster.reads, result)
	}
}
