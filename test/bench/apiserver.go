package main

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/rig"
)

// A way is one set of policies, which a namespace of its own leads to.
type way struct {
	name, namespace string
	// check judges a created Pod. It is nil where nothing is to change.
	check     func(pod string) error
	latencies []time.Duration
}

// throughAPIServer compares Graft with the API server's own policies, on the reference job.
func throughAPIServer(t rig.T, cluster *rig.Cluster, review string) {
	job := func(selector, name string) string {
		renamed := strings.NewReplacer("kubernetes.io/metadata.name: shop", selector+": "+name, "name: shop", "name: "+name)
		return renamed.Replace(testdata(t, "policy.yaml"))
	}
	// A selector that does not name its namespaces needs a matchCondition, for excluded prefixes.
	const byName, byLabel = "kubernetes.io/metadata.name", "way"
	defer serve(t, cluster, []string{job(byName, "named"), job(byLabel, "labelled")})()
	// A second installation shows what the way out for node-critical Pods costs all others.
	defer serve(t, cluster, []string{job(byName, "strict-named"), job(byLabel, "strict-labelled")}, "--admit-node-critical-pods=false")()
	exported := rig.Try(rig.Run(t, cluster.Binary, "export", "--api-version", "v1beta1", "-p",
		rig.TempFile(t, "policy.yaml", job(byName, "exported")))).Must(t)
	for _, object := range cluster.MustApply(t, testdata(t, "builtin-policy.yaml")+"\n---\n"+exported) {
		defer func() { rig.Must(t, cluster.Objects.Delete(t.Context(), object)) }()
	}
	compare(t, cluster, review, "of built-in", []*way{
		{name: "no webhook", namespace: "plain"},
		{name: "MutatingAdmissionPolicy", namespace: "builtin", check: didTheJob},
		{name: "graft export", namespace: "exported", check: didTheJob},
		{name: "graft", namespace: "named", check: didTheJob},
		{name: "graft, selecting by label", namespace: "labelled", check: didTheJob},
		{name: "strict, by name", namespace: "strict-named", check: didTheJob},
		{name: "strict, by label", namespace: "strict-labelled", check: didTheJob},
	})
}

// manyPolicies compares one policy of ten rules with ten policies of one.
func manyPolicies(t rig.T, cluster *rig.Cluster, review string) {
	const policy = "apiVersion: graft.sh/v1\nkind: Policy\nname: %s\n" +
		"match: [{resources: [pods], namespaceSelector: {matchLabels: {way: %s}}}]\nrules:\n%s"
	_, rules, _ := strings.Cut(testdata(t, "ten-rules.yaml"), "\n")
	ten := func(namespace string) (policies []string) {
		for rule := range strings.Lines(rules) {
			policies = append(policies, fmt.Sprintf(policy, fmt.Sprint(namespace, len(policies)), namespace, rule))
		}
		return policies
	}
	defer serve(t, cluster, append(ten("ten"), fmt.Sprintf(policy, "one", "one", rules)))()
	defer serve(t, cluster, ten("apart"), "--share-entries=false")()
	var readyMade []string
	for _, name := range []string{"company-network", "default-requests", "lineage", "mirror", "restricted", "tenant-id", "tracing"} {
		text := rig.Read(t, "config/policies/"+name+"/policy.yaml")
		readyMade = append(readyMade, regexp.MustCompile(`(?m)^copies:.*`).ReplaceAllString(text, ""))
	}
	defer serve(t, cluster, readyMade, "--exclude-namespaces", "plain,one,ten,apart")()
	cluster.EnsureNamespace(t, "ready-made", map[string]string{"tier": "production", "tenant": "acme", "company-network": "true"})

	didAllTen := func(pod string) error {
		return cmp.Or(didTheJob(pod),
			rig.ExpectText(pod, "mirror-pull", "allowPrivilegeEscalation", "registry.lan:5000/example/log-shipper"))
	}
	compare(t, cluster, review, "of one", []*way{
		{name: "no webhook", namespace: "plain"},
		{name: "one policy of ten rules", namespace: "one", check: didAllTen},
		{name: "ten policies", namespace: "ten", check: didAllTen},
		{name: "ten, each with its entry", namespace: "apart", check: didAllTen},
		{name: "seven ready-made policies", namespace: "ready-made", check: func(pod string) error {
			return rig.ExpectText(pod, "TENANT_ID", "company-ca", "mirror-pull", "seccompProfile")
		}},
	})
}

// serve starts an installation with some policies.
func serve(t rig.T, cluster *rig.Cluster, policies []string, flags ...string) (stop func()) {
	in := cluster.Install(t, flags...)
	for i, text := range policies {
		rig.Must(t, in.PutPolicy(t.Context(), fmt.Sprint("bench-", i), text))
	}
	replica := startDirect(in)
	return func() {
		in.DeleteConfigs()
		replica.Kill()
	}
}

// compare creates the review's Pod in each way, in turn. The second way is the one that the others are held to.
func compare(t rig.T, cluster *rig.Cluster, review, ratio string, ways []*way) {
	pod := jsontree.Literal(review).At("request", "object").Clone()
	pod.At("metadata", "namespace").Remove()
	pod.At("metadata", "managedFields").Remove()
	body := pod.AppendJSON(nil)
	create := func(namespace string) string {
		request := cluster.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Param("dryRun", metav1.DryRunAll).
			SetHeader("Content-Type", "application/json").SetHeader("Accept", "application/json").Body(body)
		return string(rig.Try(request.Do(t.Context()).Raw()).Must(t))
	}
	for _, way := range ways {
		cluster.EnsureNamespace(t, way.namespace, map[string]string{"way": way.namespace})
		if way.check != nil {
			rig.Await(t, way.name, func() error { return way.check(strings.TrimSpace(create(way.namespace))) })
		}
	}
	for range 1000 {
		for _, way := range ways {
			start := time.Now()
			create(way.namespace)
			way.latencies = append(way.latencies, time.Since(start))
		}
	}
	t.Logf("%-26s %8s %8s %12s", "", "p50, µs", "p99, µs", ratio)
	for _, way := range ways {
		median := percentile(way.latencies, 50)
		t.Logf("%-26s %8d %8d %12.2f", way.name, median.Microseconds(), percentile(way.latencies, 99).Microseconds(),
			float64(median)/float64(percentile(ways[1].latencies, 50)))
	}
}
