package admit_test

import (
	"os"
	"testing"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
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
	body, cluster := string(read("review-pod.json")), &site{objects: map[string]string{
		"namespaces/shop":                 `{"metadata":{"name":"shop","labels":{"tier":"production","tenant":"acme"}}}`,
		"replicasets/checkout-7d9c5b6f48": `{"metadata":{"uid":"1","ownerReferences":[{"apiVersion":"apps/v1","kind":"Deployment","name":"checkout"}]}}`,
		"deployments/checkout":            `{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"checkout","uid":"2"}}`,
	}}
	for _, file := range []string{"policy.yaml", "full-policy.yaml"} {
		policies, err := engine.Load(file, read(file))
		if err != nil {
			b.Fatal(err)
		}
		b.Run(file, func(b *testing.B) {
			chain := admit.Chain{Set: admit.NewSet(policies...), Cluster: cluster}
			b.ReportAllocs()
			for b.Loop() {
				request, err := engine.ParseReview(body)
				if err != nil {
					b.Fatal(err)
				}
				cluster.asked = cluster.asked[:0]
				result := chain.Mutate(b.Context(), request)
				if result.Patch == nil || result.Warnings != nil {
					b.Fatal(result)
				}
				answer := result.Answer(admit.Mutating, request)
				answer.AppendReview(nil)
				request.Object.Recycle()
			}
		})
	}
}
