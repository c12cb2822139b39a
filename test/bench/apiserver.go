package main

import (
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/rig"
)

// throughAPIServer creates the review's Pod in one namespace for each way, in turn.
func throughAPIServer(t rig.T, in *rig.Install, review string) {
	cluster := in.Cluster
	cluster.MustApply(t, testdata(t, "builtin-policy.yaml"))
	// A selector that does not name its namespaces needs a matchCondition, for excluded prefixes.
	byLabel := strings.NewReplacer("kubernetes.io/metadata.name: shop", "way: labelled", "name: shop", "name: labelled")
	rig.Must(t, in.PutPolicy(t.Context(), "labelled", byLabel.Replace(testdata(t, "policy.yaml"))))
	defer in.DeleteConfigMap("labelled")
	exported := rig.TempFile(t, "policy.yaml", strings.ReplaceAll(testdata(t, "policy.yaml"), "name: shop", "name: exported"))
	cluster.MustApply(t, rig.Try(rig.Run(t, cluster.Binary, "export", "--api-version", "v1beta1", "-p", exported)).Must(t))
	// A second installation shows what the way out for node-critical Pods costs all others.
	strict := cluster.Install(t, "--admit-node-critical-pods=false")
	defer strict.DeleteConfigs()
	for name, selector := range map[string]string{"strict-named": "kubernetes.io/metadata.name", "strict-labelled": "way"} {
		renamed := strings.NewReplacer("kubernetes.io/metadata.name: shop", selector+": "+name, "name: shop", "name: "+name)
		rig.Must(t, strict.PutPolicy(t.Context(), name, renamed.Replace(testdata(t, "policy.yaml"))))
	}
	defer startDirect(strict).Kill()
	pod := jsontree.Literal(review).At("request", "object").Clone()
	pod.At("metadata", "namespace").Remove()
	pod.At("metadata", "managedFields").Remove()
	body := pod.AppendJSON(nil)
	create := func(namespace string) string {
		return string(rig.Try(cluster.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Param("dryRun", metav1.DryRunAll).
			SetHeader("Content-Type", "application/json").SetHeader("Accept", "application/json").Body(body).Do(t.Context()).Raw()).Must(t))
	}
	ways := []*struct {
		name, namespace string
		latencies       []time.Duration
	}{
		{name: "no webhook", namespace: "plain"}, {name: "MutatingAdmissionPolicy", namespace: "builtin"},
		{name: "graft export", namespace: "exported"},
		{name: "graft", namespace: "shop"}, {name: "graft, selecting by label", namespace: "labelled"},
		{name: "strict, by name", namespace: "strict-named"}, {name: "strict, by label", namespace: "strict-labelled"},
	}
	for i, way := range ways {
		if cluster.EnsureNamespace(t, way.namespace, map[string]string{"way": way.namespace}); i > 0 {
			rig.Await(t, way.name, func() error { return didTheJob(strings.TrimSpace(create(way.namespace))) })
		}
	}
	for range 1000 {
		for _, way := range ways {
			start := time.Now()
			create(way.namespace)
			way.latencies = append(way.latencies, time.Since(start))
		}
	}
	t.Logf("%-26s %8s %8s %12s", "", "p50, µs", "p99, µs", "of built-in")
	for _, way := range ways {
		median := percentile(way.latencies, 50)
		t.Logf("%-26s %8d %8d %12.2f", way.name, median.Microseconds(), percentile(way.latencies, 99).Microseconds(),
			float64(median)/float64(percentile(ways[1].latencies, 50)))
	}
}
