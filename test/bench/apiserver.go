package main

import (
	"slices"
	"strconv"
	"strings"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/rig"
)

// A way is one set of policies, which a namespace of its own leads to.
type way struct {
	name, namespace string
	// labels are the namespace's, beside way=NAMESPACE.
	labels map[string]string
	// check judges a created Pod. It is nil where nothing is to change.
	check func(pod string) error
	// against is the namespace of the way that this one is held to.
	against string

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
	// Each way has an installation of its own, so that it pays for no other's entries.
	graft := serve(t, cluster, []string{job(byLabel, "labelled")})
	defer stop(graft)
	defer stop(serve(t, cluster, []string{job(byName, "named")}))
	// These show what the way out for node-critical Pods costs all others.
	strict := []string{job(byName, "strict-named"), job(byLabel, "strict-labelled")}
	defer stop(serve(t, cluster, strict, "--admit-node-critical-pods=false"))
	defer registerFloor(t, graft, "labelled", "floor", review)()
	exported := rig.Try(rig.Run(t, cluster.Binary, "export", "--api-version", "v1beta1", "-p",
		rig.TempFile(t, "policy.yaml", job(byName, "exported")))).Must(t)
	for _, object := range cluster.MustApply(t, testdata(t, "builtin-policy.yaml")+"\n---\n"+exported) {
		defer func() { rig.Must(t, cluster.Objects.Delete(t.Context(), object)) }()
	}
	compare(t, cluster, review, []*way{
		{name: "no webhook", namespace: "plain", against: "builtin"},
		{name: "MutatingAdmissionPolicy", namespace: "builtin", check: didTheJob, against: "builtin"},
		{name: "graft export", namespace: "exported", check: didTheJob, against: "builtin"},
		{name: "the floor, by label", namespace: "floor", check: didTheJob, against: "builtin"},
		{name: "graft, by label", namespace: "labelled", check: didTheJob, against: "floor"},
		{name: "graft, by name", namespace: "named", check: didTheJob, against: "floor"},
		{name: "strict, by label", namespace: "strict-labelled", check: didTheJob, against: "labelled"},
		{name: "strict, by name", namespace: "strict-named", check: didTheJob, against: "named"},
	})
}

// registerFloor gives the floor a copy of Graft's entries, for another namespace, and the patch that Graft gives there.
func registerFloor(t rig.T, graft *rig.Install, from, to, review string) (remove func()) {
	graft.EnsureNamespace(t, from, map[string]string{"way": from})
	graft.MustApply(t, `{apiVersion: v1, kind: Service, metadata: {namespace: default, name: floor},
		spec: {type: ExternalName, externalName: localhost}}`)
	replica := graft.Balancer.Running()[0]
	asked := graftTarget("graft", graft, replica, strings.ReplaceAll(review, `"shop"`, strconv.Quote(from)), nil)
	answer := rig.Try(rig.Post(t.Context(), asked.client, asked.url, asked.review)).Must(t)
	_, port, bundle := startProgram(t, "floor", "floor.default.svc", jsontree.Literal(answer).At("response", "patch").Str())

	config := rig.Try(graft.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(t.Context(), graft.Configurations,
		metav1.GetOptions{})).Must(t)
	config.ObjectMeta = metav1.ObjectMeta{Name: "floor"}
	for i := range config.Webhooks {
		entry := &config.Webhooks[i]
		for _, term := range entry.NamespaceSelector.MatchExpressions {
			if slices.Equal(term.Values, []string{from}) {
				term.Values[0] = to
			}
		}
		entry.ClientConfig = admissionregistrationv1.WebhookClientConfig{
			Service: &admissionregistrationv1.ServiceReference{Namespace: "default", Name: "floor", Port: &port}, CABundle: bundle,
		}
	}
	rig.Must(t, graft.Objects.Create(t.Context(), config))
	return func() { rig.Must(t, graft.Objects.Delete(t.Context(), config)) }
}

// serve starts an installation with some policies.
func serve(t rig.T, cluster *rig.Cluster, policies []string, flags ...string) *rig.Install {
	in := cluster.Install(t, flags...)
	text := strings.Join(policies, "\n---\n")
	if roles := rig.Try(rig.Run(t, cluster.Binary, "rbac", "-p", rig.TempFile(t, "policy.yaml", text))).Must(t); roles != "" {
		rig.Must(t, cluster.Apply(t.Context(), in.Rename(roles)...))
	}
	rig.Must(t, in.PutPolicy(t.Context(), "bench", text))
	startDirect(in)
	return in
}

func stop(in *rig.Install) {
	in.DeleteConfigs()
	in.Balancer.Running()[0].Kill()
}

// compare creates the review's Pod in each way, in turn.
func compare(t rig.T, cluster *rig.Cluster, review string, ways []*way) {
	pod := jsontree.Literal(review).At("request", "object").Clone()
	pod.At("metadata", "namespace").Remove()
	pod.At("metadata", "managedFields").Remove()
	body := pod.AppendJSON(nil)
	create := func(namespace string) string {
		request := cluster.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Param("dryRun", metav1.DryRunAll).
			SetHeader("Content-Type", "application/json").SetHeader("Accept", "application/json").Body(body)
		return string(rig.Try(request.Do(t.Context()).Raw()).Must(t))
	}
	calls := func() float64 {
		return rig.WebhookCalls(string(rig.Try(cluster.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())).Must(t)), "")
	}
	byNamespace, cost := map[string]*way{}, map[*way]float64{}
	for _, way := range ways {
		byNamespace[way.namespace] = way
		cluster.EnsureNamespace(t, way.namespace, labels.Merge(way.labels, labels.Set{"way": way.namespace}))
		if way.check != nil {
			rig.Await(t, way.name, func() error { return way.check(strings.TrimSpace(create(way.namespace))) })
		}
		before := calls()
		create(way.namespace)
		cost[way] = calls() - before
	}
	for range 1000 {
		for _, way := range ways {
			start := time.Now()
			create(way.namespace)
			way.latencies = append(way.latencies, time.Since(start))
		}
	}
	t.Logf("%-34s %5s %8s %8s %6s", "", "calls", "p50, µs", "p99, µs", "ratio")
	for _, way := range ways {
		median, other := percentile(way.latencies, 50), byNamespace[way.against]
		t.Logf("%-34s %5.0f %8d %8d %6.2f of %s", way.name, cost[way], median.Microseconds(), percentile(way.latencies, 99).Microseconds(),
			float64(median)/float64(percentile(other.latencies, 50)), other.name)
	}
}
