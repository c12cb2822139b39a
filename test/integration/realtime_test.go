package integration

import (
	"strconv"
	"testing"
	"time"

	"graft.sh/graft/internal/rig"
)

// These tests wait for a clock that no test can set: that of the API
// server, of a watch's backoff or of another program. So they are slow, and need the
// machine to themselves. They run one at a time.

// Here the API server sees the certificates expire.
func TestCertificatesExpireManyTimesWhileAWatchLagsInRealTime(t *testing.T) {
	rig.Long(t)
	in, replicas, load := underLoad(t, "--cert-lifetime", "18s", "--ca-lifetime", "26s", "--ca-settle", "3s", "--ca-grace", "3s")
	replicas[1].API.Lag(1500 * time.Millisecond)
	leaves, cas := map[string]bool{}, map[string]bool{}
	rig.Await(t, "several generations", func() error {
		leaves[replicas[1].Leaf()] = true
		if in.OneCA() == nil {
			cas[currentCA(in)] = true
		}
		return rig.Expect(len(leaves) >= 6 && len(cas) >= 4, "%d leaves served, and the bundle was down to one CA %d times", len(leaves), len(cas))
	})
	load.ExpectPerfect()
	in.Balancer.ExpectSteadyReadiness()
}

func TestLosingTheAPIServerChangesNothingInRealTime(t *testing.T) {
	rig.Long(t)
	in, replicas, load := underLoad(t)
	for _, replica := range replicas {
		replica.API.Cut()
	}
	rig.Must(t, in.PutPolicy(t.Context(), "late", rig.LabelPolicy("late", in.Workloads, "yes")))
	old := currentCA(in)
	in.SecretFaults()["emptied"]()
	for _, watch := range []string{"certificates", "policies"} {
		rig.Await(t, "staleness", func() error {
			stale := sumOf(t, `graft_stale_seconds{watch="`+watch+`"}`, replicas[0])
			return rig.Expect(stale > 10, "%s is %v", watch, stale)
		})
	}
	for _, replica := range replicas {
		replica.API.Restore()
	}
	in.AwaitClosed("late")
	in.AwaitNewCA(old)
	expectUnharmed(in, load)
	if stale := sumOf(t, `graft_stale_seconds{watch="policies"}`, replicas...); stale != 0 {
		t.Errorf("still %v seconds stale", stale)
	}
}

func TestStatusTellsAFirewallFromNoEndpointsInRealTime(t *testing.T) {
	rig.Long(t)
	in := install(t)
	replica := in.Up(1)[0]
	in.AwaitStatus()
	in.Balancer.Firewall.Store(true)
	awaitDiagnosis(in, "dry-run", "Timeout")
	replica.Kill()
	in.Start("--external-certs", "--secret", "absent")
	awaitDiagnosis(in, "replicas", "NoEndpoints")
	awaitDiagnosis(in, "dry-run", "NoEndpoints")
}

func TestTheExampleRotatesAndRestartsWithoutAFailureInRealTime(t *testing.T) {
	rig.Long(t)
	in := install(t)
	binary := rig.Build(t, "./examples/webhook")
	start := func() *rig.Replica {
		replica := in.StartProgram(binary, func(r *rig.Replica) []string {
			return []string{
				"-kubeconfig", r.API.Kubeconfig, "-addr", r.Address(r.Port), "-probe-addr", r.Address(r.ProbePort), "-namespace", in.Home,
				"-service", "graft", "-webhook-config", in.Configurations, "-ca-settle", strconv.Itoa(int(rig.Settle.Seconds())) + "s",
			}
		})
		replica.AwaitReady()
		return replica
	}
	writeEntry(in, serviceConfig(in, "/label"))
	first := start()
	in.AwaitLabel()
	old, load := currentCA(in), in.Load()
	in.SecretFaults()["deleted"]()
	in.AwaitNewCA(old)
	start()
	first.Stop()
	rig.Await(t, "the switch", in.AllServeTheSecret)
	load.ExpectPerfect()
}
