//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/rig"
)

// TestSoakCosts measures what cannot be zero, and holds Graft to recovering from
// each event unattended.
func TestSoakCosts(t *testing.T) {
	s := at(t)
	namespace, tools := s.namespace("costs"), s.namespace("costs-tools")
	s.install()
	s.kubectl("delete", "validatingadmissionpolicybinding", "graft-guard") // or nothing could be wiped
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

// signalOne signals the process of a replica in use, from a Pod on its node,
// and waits until the kubelet has restarted it.
func (s site) signalOne(namespace, signal string) {
	victim := s.replicaInUse()
	_, container, _ := strings.Cut(victim.Status.ContainerStatuses[0].ContainerID, "://")
	script := fmt.Sprintf("kill -%s $(grep -l %s /proc/[0-9]*/cgroup | cut -d/ -f3)", signal, container)
	sender := fmt.Sprintf("signal-%.12s", container)
	s.MustApply(s.T, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: %s}, spec: {nodeName: %s, hostPID: true, restartPolicy: Never,
		containers: [{name: a, image: %q, securityContext: {privileged: true}, command: [sh, -c, %q]}]}}`, namespace, sender, victim.Spec.NodeName, busybox, script))
	s.kubectl("-n", namespace, "wait", "pod/"+sender, "--timeout", "1m", "--for", "jsonpath={.status.phase}=Succeeded")
	s.kubectl("-n", home, "wait", "pod/"+victim.Name, "--timeout", "3m", "--for",
		fmt.Sprintf("jsonpath={.status.containerStatuses[0].restartCount}=%d", victim.Status.ContainerStatuses[0].RestartCount+1))
}

// replicaInUse returns one that the API server has a connection to.
func (s site) replicaInUse() (found corev1.Pod) {
	before := map[string]float64{}
	rig.Await(s.T, "a replica to answer", func() error {
		for _, found = range s.replicas() {
			const series = `graft_reviews_total{outcome="patched",policy="label",webhook="mutate"}`
			page := s.metrics(found.Name)
			if !strings.Contains(page, series) {
				continue // it has answered none
			}
			reviews := rig.Metric(s.T, page, series)
			if earlier, seen := before[found.Name]; seen && reviews > earlier {
				return nil
			}
			before[found.Name] = reviews
		}
		return errors.New("none does")
	})
	return found
}
