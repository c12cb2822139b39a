package integration

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/rig"
)

// lastRelease builds the binary of the last release, with the tests' clock.
func lastRelease(t *testing.T) string {
	source, err := rig.Run(t, rig.Path(t, "hack/released.sh"), "--source")
	if err != nil && strings.Contains(err.Error(), "This clone lacks") {
		t.Skip(err)
	}
	rig.Must(t, err)
	binary := filepath.Join(rig.TempDir(t), "graft")
	rig.Try(rig.Run(t, "go", "build", "-C", strings.TrimSpace(source), "-tags", "testclock", "-o", binary, "./cmd/graft")).Must(t)
	return binary
}

// The replicas are in no Deployment, so nothing but the roll call tells the new ones of the old. test/e2e has the other case.
func TestAnUpgradeAndARollbackFailAndSkipNothing(t *testing.T) {
	rig.Long(t)
	old := lastRelease(t) // before the parallel tests, which a compiler would starve
	in := install(t)
	letPass := func(length time.Duration) {
		since := in.Clock.Now()
		rig.Await(t, length.String(), func() error { return rig.Expect(in.Clock.Since(since) > length, "it is not over") })
	}
	up := func(binary string) *rig.Replica {
		// The changelog's step for a rollback where an API server lags, as one of the load does.
		in.Balancer.InitialDelay.Store(binary == old)
		replica := in.StartProgram(binary, in.ServeArgs)
		if binary == old {
			rig.Await(t, "the replica's own entries", replica.Ready)
			letPass(2 * time.Second)
			in.Balancer.InitialDelay.Store(false)
		}
		replica.AwaitReady()
		return replica
	}
	putLabeller(in, "grafted", "yes", "")
	putLabeller(in, "second", "yes", "")
	replicas := []*rig.Replica{up(old), up(old)}
	in.AwaitClosed("grafted")
	in.AwaitLabel()
	load := in.Load()
	awaitPath := func(prefix string) {
		t.Helper()
		rig.Await(t, prefix, func() error { return rig.ExpectText(webhookconfig.Path(in.Entries()[0]), prefix) })
		load.AwaitMore(30)
	}
	for _, binary := range []string{in.Binary, old} {
		for i, replica := range replicas {
			replicas[i] = up(binary)
			name := "during" + replica.Name
			putLabeller(in, name, "yes", "")
			rig.Await(t, "the policy "+name, func() error { return in.Admit(t.Context(), in.Workloads, name) })
			if i == 0 {
				letPass(13 * time.Second) // longer than a roll call waits
			}
			awaitPath("/shared/")
			replica.Stop()
		}
		if binary == in.Binary {
			awaitPath(policy.ChainPath)
			in.AwaitStatus()
		}
	}
	expectUnharmed(in, load)
}
