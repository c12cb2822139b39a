package mutate_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"graft.sh/graft/pkg/mutate"
)

// namespaces is a Cluster that knows some namespaces, by name, and nothing else.
type namespaces map[string]string

func (n namespaces) Get(_ context.Context, of mutate.Resource, _, name string) (string, error) {
	if of.Resource != "namespaces" {
		return "", fmt.Errorf("cannot read %s", of)
	}
	return n[name], nil
}

func (namespaces) Owner(context.Context, mutate.Resource, string, string, string) (string, error) {
	return "", nil
}

func (namespaces) Kind(mutate.Resource) string { return "" }

func (namespaces) Call(context.Context, *mutate.Call, mutate.Question) (string, error) {
	return "", errors.New("calls are not supported")
}

func Example() {
	policies, err := mutate.Load("tenant.yaml", []byte(`
apiVersion: graft.sh/v1
kind: Policy
name: tenant
match: [{resources: [pods]}]
rules:
- name: label
  set: {metadata: {labels: {tenant: "${namespaceObject.metadata.labels.tenant}"}}}
`))
	if err != nil {
		log.Fatal(err)
	}
	request, err := mutate.ParseReview(`{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
		"uid": "1", "operation": "CREATE", "resource": {"resource": "pods"}, "namespace": "shop",
		"object": {"metadata": {"name": "web"}}}}`)
	if err != nil {
		log.Fatal(err)
	}
	cluster := namespaces{"shop": `{"metadata": {"labels": {"tenant": "acme"}}}`}

	// An error is a fault: answer it with an HTTP error, so that failurePolicy decides.
	decision, err := policies[0].Mutate(context.Background(), request, cluster)
	if err != nil {
		log.Fatal(err)
	}
	// A webhook would answer with decision.AppendReview(nil, request).
	fmt.Printf("%s\n", decision.Patch)
	// Output: [{"op":"add","path":"/metadata/labels","value":{"tenant":"acme"}}]
}
