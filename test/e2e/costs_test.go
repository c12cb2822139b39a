//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/webhookconfig"
)

// TestSoakCosts measures what cannot be zero, and holds Graft to recovering from
// each event unattended.
func TestSoakCosts(t *testing.T) {
	s := at(t)
	namespace, tools := s.namespace("costs"), s.namespace("costs-tools")
	s.install()
	rig.Must(t, s.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", namespace, "yes")))
	s.AwaitStatus()

	measure := func(event string, happen func()) {
		var first, last atomic.Int64
		admit := func(ctx context.Context) error {
			sent := time.Now().UnixMilli()
			err := s.Admit(ctx, namespace, "grafted")
			if err != nil {
				first.CompareAndSwap(0, sent)
				last.Store(time.Now().UnixMilli())
			}
			return err
		}
		load := rig.StartLoad(t, 25*time.Millisecond, admit, admit, admit)
		load.AwaitMore(100)
		happen()
		s.awaitRollout()
		s.AwaitStatus()
		load.AwaitMore(300)
		load.Stop()
		t.Logf("%s: %s, over %d ms", event, load, last.Load()-first.Load())
		s.load(namespace, "grafted").ExpectPerfect()
	}
	for range 3 {
		measure("the bundle wiped", func() { rig.Must(t, s.SetBundle(nil)) })
		measure("the entries wiped", func() {
			rig.Must(t, s.PatchConfigs(func(*webhookconfig.Config) []webhookconfig.Change {
				return []webhookconfig.Change{{Path: "/webhooks", Value: []string{}}}
			}))
		})
		measure("rotate --now", func() { rig.Try(s.CLI("rotate", "--now")).Must(t) })
		measure("one replica killed", func() { s.signalOne(tools, "KILL") })
		measure("one replica frozen", func() { s.signalOne(tools, "STOP") })
	}
}

// signalOne signals the process of the busiest replica from a Pod on its node,
// and waits until the kubelet has restarted it.
func (s site) signalOne(namespace, signal string) {
	reviews := func(pod string) float64 {
		return rig.Metric(s.metrics(pod), `graft_reviews_total{outcome="patched",policy="label",webhook="mutate"}`)
	}
	replicas := s.replicas()
	victim := replicas[0]
	if reviews(replicas[1].Name) > reviews(victim.Name) {
		victim = replicas[1]
	}
	_, container, _ := strings.Cut(victim.Status.ContainerStatuses[0].ContainerID, "://")
	script := fmt.Sprintf("kill -%s $(grep -l %s /proc/[0-9]*/cgroup | cut -d/ -f3)", signal, container)
	s.MustApply(s.T, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: signal-%.12s}, spec: {nodeName: %s, hostPID: true, restartPolicy: Never,
		containers: [{name: a, image: %q, securityContext: {privileged: true}, command: [sh, -c, %q]}]}}`, namespace, container, victim.Spec.NodeName, busybox, script))
	s.kubectl("-n", home, "wait", "pod/"+victim.Name, "--timeout", "3m", "--for",
		fmt.Sprintf("jsonpath={.status.containerStatuses[0].restartCount}=%d", victim.Status.ContainerStatuses[0].RestartCount+1))
}
