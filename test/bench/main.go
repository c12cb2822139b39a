// The benchmark measures graft serve beside other ways to do the same job. It
// reads CPU and memory from /proc, so it needs Linux.
package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/trust"
)

const rounds, roundLength = 5, 2 * time.Second

func main() { os.Exit(rig.Main(bench)) }

func testdata(t rig.T, name string) string { return rig.Read(t, "test/bench/testdata/"+name) }

func bench(t rig.T) {
	cluster := rig.StartCluster(t, rig.Build(t, "./cmd/graft"),
		"feature-gates=MutatingAdmissionPolicy=true", "runtime-config=admissionregistration.k8s.io/v1beta1=true")
	review := strings.TrimSpace(testdata(t, "review-pod.json"))
	for _, part := range []struct {
		name, title string
		run         func(rig.T, *rig.Cluster, string)
	}{
		{"server", "A dry-run create through the API server, one at a time", throughAPIServer},
		{"policies", "The same, with many policies", manyPolicies},
		{"review", fmt.Sprintf("One review, over %d kept-alive TLS connections; the median of %d rounds", connections, rounds), oneReview},
		{"growth", "How the engine's cost grows", func(t rig.T, _ *rig.Cluster, _ string) { scaling(t) }},
	} {
		if len(os.Args) < 2 || slices.Contains(os.Args[1:], part.name) {
			t.Logf("\n%s\n", part.title)
			part.run(t, cluster, review)
		}
	}
}

func oneReview(t rig.T, cluster *rig.Cluster, review string) {
	in, replica := startGraft(t, cluster, "policy.yaml")
	plain := graftTarget("graft", in, replica, review, didTheJob)
	fullIn, fullReplica := startGraft(t, cluster, "full-policy.yaml")
	crowdedIn, crowdedReplica := startGraft(t, cluster, "policy.yaml")
	for i := range 100 {
		rig.Must(t, crowdedIn.PutPolicy(t.Context(), fmt.Sprint("other-", i), rig.LabelPolicy(fmt.Sprint("other-", i), "elsewhere", "yes")))
	}
	crowdedIn.AwaitStatus()
	textbook := startRival(t, "textbook", review, didTheJob)
	targets := []*target{
		startRival(t, "floor", review, nil), textbook, plain,
		graftTarget("graft, 100 more policies", crowdedIn, crowdedReplica, review, didTheJob),
		graftTarget("graft, full policy", fullIn, fullReplica, withOwners(t, cluster, review), didTheFullJob),
	}
	for round := range rounds + 1 {
		for _, target := range targets {
			target.run(t, round > 0) // the first warms up
		}
	}
	t.Logf("%-26s %8s %12s %8s %8s %10s", "", "CPU, µs", "of textbook", "p50, µs", "p99, µs", "peak, MiB")
	for _, target := range targets {
		cpu := percentile(target.cpu, 50)
		t.Logf("%-26s %8d %12.3f %8d %8d %10.1f", target.name, cpu.Microseconds(), float64(cpu)/float64(percentile(textbook.cpu, 50)),
			percentile(target.latencies, 50).Microseconds(), percentile(target.latencies, 99).Microseconds(), peakMiB(t, target.pid))
	}

	const rest = 10 * time.Second
	before := cpuTime(t, replica.PID)
	time.Sleep(rest)
	t.Logf("\nIdle, with a probe each second: %.1f millicores", 1000*float64(cpuTime(t, replica.PID)-before)/float64(rest))
}

func startGraft(t rig.T, cluster *rig.Cluster, policy string) (*rig.Install, *rig.Replica) {
	in := cluster.Install(t)
	rig.Must(t, in.PutPolicy(t.Context(), "bench", testdata(t, policy)))
	return in, startDirect(in)
}

// startDirect starts a replica that the API server reaches with nothing in between.
func startDirect(in *rig.Install) *rig.Replica {
	replica := in.StartProgram(in.Binary, func(r *rig.Replica) []string {
		return append(in.ServeArgs(r), "--service-port", strconv.Itoa(r.Port))
	})
	in.AwaitStatus()
	in.Balancer.Leisurely.Store(true)
	return replica
}

func graftTarget(name string, in *rig.Install, r *rig.Replica, review string, check func(string) error) *target {
	entry := in.Entries()[0]
	client := rig.NewClient(webhookconfig.Host(entry), entry.ClientConfig.CABundle)
	url := "https://" + r.Address(r.Port) + webhookconfig.Address(entry).Path + "?timeout=5s"
	return &target{name: name, pid: r.PID, client: client, url: url, review: review, check: check}
}

func startRival(t rig.T, name, review string, check func(string) error) *target {
	pid, port, bundle := startProgram(t, name, name)
	url := fmt.Sprintf("https://127.0.0.1:%d/", port)
	rival := &target{name: name, pid: pid, client: rig.NewClient(name, bundle), url: url, review: review, check: check}
	rig.Await(t, name, func() error { return rival.send(t.Context(), 0) })
	return rival
}

// startProgram starts one of the other webhooks, with a certificate for a host.
func startProgram(t rig.T, name, host string, args ...string) (pid int, port int32, bundle []byte) {
	pair, dir := rig.OwnPair(t, host, time.Now(), time.Now(), time.Now().Add(time.Hour)), rig.TempDir(t)
	for key, data := range pair {
		rig.Must(t, os.WriteFile(filepath.Join(dir, key), data, 0o600))
	}
	port = int32(rig.FreePort()) //nolint:gosec // a port has 16 bits
	args = append([]string{fmt.Sprint("127.0.0.1:", port), dir}, args...)
	return rig.StartProcess(t, name, nil, rig.Build(t, "./test/bench/"+name), args...).PID, port, pair[trust.CACertKey]
}

// withOwners stores the review's namespace and owners, and returns it pointing to them.
func withOwners(t rig.T, cluster *rig.Cluster, review string) string {
	const spec = `spec: {selector: {matchLabels: {a: b}},
		template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: i}]}}}`
	cluster.MustApply(t, `{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tenant: acme, tier: production}}}`)
	deployment := cluster.MustApply(t, `{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: shop, name: checkout}, `+spec+`}`)[0]
	reference := jsontree.Literal(review).At("request", "object", "metadata", "ownerReferences").Items()[0]
	set := cluster.MustApply(t, fmt.Sprintf(`{apiVersion: apps/v1, kind: ReplicaSet, metadata: {namespace: shop, name: %s,
		ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: checkout, uid: %s, controller: true}]}, %s}`,
		reference.Get("name").Str(), deployment.GetUID(), spec))[0]
	return strings.ReplaceAll(review, reference.Get("uid").Str(), string(set.GetUID()))
}

func percentile(samples []time.Duration, p int) time.Duration {
	return slices.Sorted(slices.Values(samples))[len(samples)*p/100]
}
