//go:build e2e

package e2e

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/rig"
)

// shortestSoak, in minutes, gives each quarter of the run some eight samples.
const shortestSoak = 10

// TestSoak runs for SOAK_MINUTES, with faults chosen by SOAK_SEED.
func TestSoak(t *testing.T) {
	minutes, seed := setting(t, "SOAK_MINUTES", 21), setting(t, "SOAK_SEED", 1)
	if minutes < shortestSoak {
		t.Fatalf("SOAK_MINUTES must be at least %d: a shorter run has too few samples to tell a leak from warming up", shortestSoak)
	}
	s := at(t)
	namespace := s.namespace("soak")
	s.install()
	s.kubectl("-n", home, "patch", "deployment/graft", "--type", "json", "-p", `[{op: replace, path: /spec/template/spec/containers/0/args,
		value: [serve, --cert-lifetime=30s, --ca-lifetime=60s, --ca-settle=5s, --ca-grace=15s]}]`)
	rig.Must(t, s.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", namespace, "${string(size(namespaceObject.metadata.name))}")))
	s.awaitRollout()
	s.awaitDrained()
	rig.Try(s.CLI("rotate", "--ca")).Must(t) // the first CA may be from before the patch
	steady := startSteadyReplica(s)
	warmSteadyReplica(s, namespace)
	s.AwaitStatus()

	faults := s.SecretFaults()
	backup := rig.Try(s.Secret()).Must(t).Data
	faults["backed up"] = func() { backup = rig.Try(s.Secret()).Must(t).Data }
	faults["restored"] = func() { s.ReplaceSecret(backup) }
	faults["eviction"] = s.evictOne
	faults["rollout"] = s.restart
	faults["brief policies"] = func() { s.Churn(namespace, 10, 200*time.Millisecond) }
	faults["excessive files"] = func() {
		for _, e := range excesses(1) {
			s.expectRefused(e)
		}
	}
	faults["none"] = func() { time.Sleep(time.Minute) }                                       // certificates expire by themselves
	names, random := slices.Sorted(maps.Keys(faults)), rand.New(rand.NewPCG(uint64(seed), 0)) //nolint:gosec // any seed will do

	load, done := s.load(namespace, "grafted"), map[string]int{}
	var heap, goroutines []float64
	for end := time.Now().Add(time.Duration(minutes) * time.Minute); time.Now().Before(end); {
		name := names[random.IntN(len(names))]
		faults[name]()
		done[name]++
		time.Sleep(time.Duration(random.IntN(15_000)) * time.Millisecond)
		page := s.metrics(steady)
		heap = append(heap, rig.Metric(s.T, page, "go_memstats_next_gc_bytes"))
		goroutines = append(goroutines, rig.Metric(s.T, page, "go_goroutines"))
		s.expectNoRestarts()
	}
	load.ExpectPerfect()
	page := s.metrics(steady)
	if refused := rig.Metric(s.T, page, `graft_calls_refused_total{reason="key"}`); refused > 0 {
		t.Errorf("%v calls were refused, with keys that change every few seconds", refused)
	}
	t.Logf("faults: %v; the steady replica went through %v CAs and %v more leaves, and ends with %.0f MiB resident", done,
		rig.Metric(s.T, page, `graft_certificate_rotations_total{certificate="ca"}`),
		rig.Metric(s.T, page, `graft_certificate_rotations_total{certificate="leaf"}`),
		rig.Metric(s.T, page, "process_resident_memory_bytes")/(1<<20))
	expectFlat(t, "the heap's goal in bytes", heap)
	expectFlat(t, "goroutines", goroutines)
	if want := int64(2500 * minutes); load.Sent.Load() < want {
		t.Errorf("the load should have reached %d admissions", want)
	}
}

// startSteadyReplica adds a Pod that no rollout replaces, so that a leak has time to show.
func startSteadyReplica(s site) string {
	model := s.replicas()[0]
	delete(model.Labels, "pod-template-hash")
	model.Spec.Affinity, model.Spec.TopologySpreadConstraints = nil, nil // those refer to that label
	rig.Must(s.T, s.Objects.Create(s.T.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: s.Home, Name: "steady", Labels: model.Labels}, Spec: model.Spec}))
	s.kubectl("-n", s.Home, "wait", "pod/steady", "--for", "condition=Ready", "--timeout", "3m")
	return "steady"
}

// warmSteadyReplica applies a policy while the API server has no other replica to ask. A replica's first
// check builds a megabyte of tables, which would pass for a leak if chance put it late in the run.
func warmSteadyReplica(s site, namespace string) {
	s.stopEveryReplica()
	s.Churn(namespace, 1, 0)
	s.kubectl("-n", s.Home, "scale", "deployment/graft", "--replicas", "2")
	s.awaitRollout()
}

// expectFlat compares the lowest samples of the second and the last quarter. A leak raises every
// sample. A fault raises only the next few, with its garbage and the API server's idle connections.
func expectFlat(t *testing.T, what string, samples []float64) {
	quarter := max(len(samples)/4, 1)
	early, late := slices.Min(samples[quarter:2*quarter]), slices.Min(samples[len(samples)-quarter:])
	t.Logf("%s: %.0f early, %.0f late", what, early, late)
	if late > early*1.15 {
		t.Errorf("%s grew", what)
	}
}
