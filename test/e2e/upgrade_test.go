//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/rig"
)

// lastRelease returns the folder that holds the last release's manifest and CLI.
func lastRelease(t *testing.T) string {
	dist, err := rig.Run(t, rig.Path(t, "hack/released.sh"))
	if err != nil && strings.Contains(err.Error(), "This clone lacks") {
		t.Skip(err)
	}
	rig.Must(t, err)
	dist = strings.TrimSpace(dist)
	if os.Getenv("E2E_RELEASED") == "" {
		t.Skipf("load %s/graft-image.tar into the cluster, and set E2E_RELEASED=1", dist)
	}
	return dist
}

func TestWhatTheLastReleaseStoredSurvivesAnUpgradeAndARollback(t *testing.T) {
	dist, s := lastRelease(t), at(t)
	manifest, releasedCLI := filepath.Join(dist, "install.yaml"), filepath.Join(dist, "graft-"+runtime.GOOS+"-"+runtime.GOARCH)
	namespace := s.namespace("by-upgrade")
	t.Cleanup(func() { s.kubectl("delete", "-k", "config/default", "--ignore-not-found") })
	s.kubectl("apply", "-f", manifest)
	rig.Must(t, s.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", namespace, "yes")))
	rig.Try(rig.Run(t, releasedCLI, "status", "--wait")).Must(t)

	// With no replica to refuse it, the file is broken. Only the saved state has the policy now.
	s.stopEveryReplica()
	rig.Must(t, s.PutPolicy(t.Context(), "label", "{"))
	s.kubectl("apply", "-f", manifest)
	s.kubectl("-n", home, "scale", "deployment/graft", "--replicas", "2")
	s.awaitRollout()
	s.awaitLabel(namespace)
	ca, load := rig.Try(s.Pair()).Must(t).CA.Fingerprint, s.load(namespace, "grafted")

	expectRunning := func(image, cli string, inForce ...string) {
		t.Helper()
		s.awaitRollout()
		s.awaitDrained()
		for _, replica := range s.replicas() {
			if got := replica.Spec.Containers[0].Image; got != image {
				t.Errorf("%s runs %s, want %s", replica.Name, got, image)
			}
		}
		rig.Await(t, "the policies", func() error {
			report, _ := rig.Run(t, cli, "status") // it exits 1, for the broken file
			return rig.ExpectText(report, append(inForce, "label: its last good version is in force", "the API server reached")...)
		})
		rig.Must(t, s.OneCA())
		if now := rig.Try(s.Pair()).Must(t).CA.Fingerprint; now != ca {
			t.Errorf("the CA went from %.12s to %.12s", ca, now)
		}
		s.expectNoRestarts()
	}
	expectRunning("graft:released", releasedCLI)

	s.kubectl("apply", "-k", "config/default")
	expectRunning("graft:dev", s.Binary)
	// This build now writes the Secret, the saved policies and the entries, for the release to read.
	rig.Try(s.CLI("rotate")).Must(t)
	rig.Must(t, s.PutPolicy(t.Context(), "later", rig.LabelPolicy("later", namespace, "yes")))
	expectRunning("graft:dev", s.Binary, "later: in force")
	rig.Await(t, "paths that the release does not know", func() error { return rig.ExpectText(fmt.Sprint(s.Entries()), policy.ChainPath) })

	s.kubectl("apply", "-f", manifest)
	expectRunning("graft:released", releasedCLI, "later: in force")
	load.ExpectPerfect()
}
