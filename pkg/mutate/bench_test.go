package mutate_test

import (
	"os"
	"testing"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/pkg/mutate"
)

// BenchmarkReview is the engine's share of make bench, for profiling.
func BenchmarkReview(b *testing.B) {
	read := func(name string) []byte {
		data, err := os.ReadFile("../../test/bench/testdata/" + name)
		if err != nil {
			b.Fatal(err)
		}
		return data
	}
	body, cluster := string(read("review-pod.json")), objects{
		"namespaces/shop":                 shop["namespaces/shop"],
		"replicasets/checkout-7d9c5b6f48": `{"metadata":{"uid":"1","ownerReferences":[{"apiVersion":"apps/v1","kind":"Deployment","name":"checkout"}]}}`,
		"deployments/checkout":            `{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"checkout","uid":"2"}}`,
	}
	for _, file := range []string{"policy.yaml", "full-policy.yaml"} {
		policies, err := mutate.Load(file, read(file))
		if err != nil {
			b.Fatal(err)
		}
		b.Run(file, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				request, err := mutate.ParseReview(body)
				if err != nil {
					b.Fatal(err)
				}
				decision, err := policies[0].Mutate(b.Context(), request, cluster)
				if err != nil || decision.Patch == nil || decision.Warnings != nil {
					b.Fatal(decision, err)
				}
				decision.AppendReview(nil, request)
				jsontree.Recycle(request.Object)
			}
		})
	}
}
