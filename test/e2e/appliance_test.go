//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/rig"
)

// shop is the namespace that the benchmark's policy matches, and injected its label.
const shop, injected = "shop", "injected"

// TestAppliance follows one installation from its first apply to its removal.
func TestAppliance(t *testing.T) {
	s := at(t)
	s.namespace(shop)
	load, start := s.load(shop, injected), time.Now()
	s.install()
	rig.Must(t, s.PutPolicy(t.Context(), "shop", shopPolicy(t)))
	s.awaitRollout()
	t.Logf("available %s after the apply", time.Since(start).Round(100*time.Millisecond))
	// That is all that a GitOps tool waits for.
	rig.Must(t, s.Admit(t.Context(), shop, injected))
	rig.Try(s.CLI("status")).Must(t)
	load.ExpectNoFailure()
	s.expectNoRestarts()

	for _, step := range []struct {
		name string
		run  func(site)
	}{
		{"workloads run with what the policy added", workloadsRun},
		{"restarts and an eviction fail nothing", restartsFailNothing},
		{"an emptied Secret fails nothing, even during a rollout", emptiedSecretFailsNothing},
		{"applying again changes nothing", applyingAgainChangesNothing},
		{"a rollout to a port that the Service lacks stops, and fails nothing", wrongPortsFailNothing},
		{"a policy that would deadlock with another webhook is warned of", deadlockIsWarnedOf},
		{"a flood of large reviews stays within the memory limit", floodStaysWithinLimit},
		{"Graft comes back alone from no replicas", comesBackAlone},
		{"any UID, other ports and the host's network work", otherSettingsWork},
		{"uninstalling fails nothing", uninstallFailsNothing},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(at(t)) }) {
			t.Log(s.kubectl("-n", home, "logs", "-l", "app.kubernetes.io/name=graft", "--tail", "100"))
			return
		}
	}
}

func workloadsRun(s site) {
	s.MustApply(s.T, workload("Deployment", shop, "web"))
	s.MustApply(s.T, fmt.Sprintf("{apiVersion: batch/v1, kind: Job, metadata: {namespace: %s, name: once}, spec: {template: %s}}", shop, podTemplate("once", "Never", `["true"]`)))
	s.kubectl("-n", shop, "rollout", "status", "deployment/web", "--timeout", "3m")
	pod := s.pods(shop, "app=web")[0]
	if pod.Labels[injected] != "yes-please" || len(pod.Status.ContainerStatuses) != 2 || pod.Spec.Containers[0].Resources.Requests.Cpu().String() != "100m" {
		s.T.Errorf("the Pod lacks what the policy adds: %s", &pod)
	}
	rig.Must(s.T, rig.ExpectText(s.kubectl("-n", shop, "exec", pod.Name, "-c", "log-shipper", "--", "env"), "CLUSTER_NAME=bench"))

	s.kubectl("-n", shop, "wait", "job/once", "--for", "condition=Complete", "--timeout", "3m")
	if sidecars := s.pods(shop, "app=once")[0].Spec.InitContainers; len(sidecars) != 1 {
		s.T.Errorf("the Job's Pod has the init containers %v", sidecars)
	}

	for _, name := range []string{"first", "second"} {
		s.kubectl("-n", shop, "debug", pod.Name, "--image", busybox, "-c", name, "--profile", "general", "--", "env")
		rig.Await(s.T, "the debug container", func() error {
			out, _ := rig.Run(s.T, "kubectl", "-n", shop, "logs", pod.Name, "-c", name)
			return rig.ExpectText(out, "CLUSTER_NAME=bench")
		})
	}
	s.kubectl("-n", shop, "delete", "deployment/web", "job/once")
}

func restartsFailNothing(s site) {
	s.AwaitClosed("shop")
	load := s.load(shop, injected)
	for range setting(s.T, "E2E_RESTARTS", 3) {
		s.restart()
	}
	s.evictOne()
	load.ExpectPerfect()
	s.expectNoRestarts()
}

func emptiedSecretFailsNothing(s site) {
	old, load := rig.Try(s.Pair()).Must(s.T).CA.Fingerprint, s.load(shop, injected)
	s.SecretFaults()["emptied"]()
	s.AwaitNewCA(old)
	s.restart() // the new Pods wait for the new CA to settle
	s.awaitDrained()
	s.AwaitStatus()
	load.ExpectPerfect()
	s.expectNoRestarts()
}

func applyingAgainChangesNothing(s site) {
	before, load := s.Configs(), s.load(shop, injected)
	s.kubectl("diff", "-k", "config/default")
	s.kubectl("apply", "-k", "config/default")
	s.kubectl("apply", "-k", "config/default", "--server-side")
	s.kubectl("diff", "-k", "config/default", "--server-side")
	load.ExpectPerfect()
	for i, after := range s.Configs() {
		if after.Generation != before[i].Generation {
			s.T.Errorf("the entries of %s changed", after.Ref())
		}
	}
}

func floodStaysWithinLimit(s site) {
	if t, ok := s.T.(*testing.T); ok && os.Getenv("E2E_POD_NETWORK") == "" {
		t.Skip("this needs E2E_POD_NETWORK")
	}
	entry, pod, load := s.Entries()[0], s.replicas()[0], s.load(shop, injected)
	client := rig.NewClient(webhookconfig.Host(entry), entry.ClientConfig.CABundle)
	url := "https://" + net.JoinHostPort(pod.Status.PodIP, "9443") + webhookconfig.Address(entry).Path
	review := rig.Review(shop, `{"metadata":{"annotations":{"a":"`+strings.Repeat("x", 15<<20)+`"}},"spec":{"containers":[{"name":"app"}]}}`)
	var flood sync.WaitGroup
	var answered atomic.Int64
	for range 200 {
		flood.Go(func() {
			if _, err := rig.Post(s.T.Context(), client, url, review); err == nil {
				answered.Add(1)
			}
		})
	}
	var pages []string
	probes := rig.StartLoad(s.T, 100*time.Millisecond, func(ctx context.Context) error {
		page, err := s.CoreV1().Pods(s.Home).ProxyGet("http", pod.Name, "8080", "metrics", nil).DoRaw(ctx)
		if err == nil {
			pages = append(pages, string(page))
		}
		_, unready := s.CoreV1().Pods(s.Home).ProxyGet("http", pod.Name, "8081", "readyz", nil).DoRaw(ctx)
		return errors.Join(err, unready)
	})
	flood.Wait()
	probes.ExpectPerfect()
	var peak float64
	for _, page := range pages {
		peak = max(peak, rig.Metric(s.T, page, "process_resident_memory_bytes"))
	}
	load.ExpectPerfect()
	s.expectNoRestarts()
	if s.T.Logf("%d of 200 reviews of 15 MiB were answered and the rest turned away; the peak was %.0f MiB", answered.Load(), peak/(1<<20)); answered.Load() == 0 {
		s.T.Errorf("none was answered")
	}
}

func comesBackAlone(s site) {
	everything := strings.Replace(rig.LabelPolicy("everything", "", "yes"), "  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: }}\n", "", 1)
	rig.Must(s.T, s.PutPolicy(s.T.Context(), "everything", everything))
	s.AwaitClosed("everything")
	s.stopEveryReplica()
	rig.Await(s.T, "admission to fail", func() error {
		return rig.ExpectText(fmt.Sprint(s.Admit(s.T.Context(), shop, injected)), "failed calling webhook")
	})
	_, err := s.CLI("status")
	rig.Must(s.T, rig.ExpectText(fmt.Sprint(err), "no replica is ready", "nothing is listening behind the Service"))
	if err := s.Admit(s.T.Context(), "kube-system", "grafted"); !errors.Is(err, rig.ErrUnmutated) {
		s.T.Errorf("a Pod in kube-system got: %v", err)
	}
	s.kubectl("-n", home, "scale", "deployment/graft", "--replicas", "2")
	s.awaitRollout()
	s.DeleteConfigMap("everything")
	s.AwaitStatus()
}

func otherSettingsWork(s site) {
	load := s.load(shop, injected)
	s.kubectl("label", "namespace", home, "pod-security.kubernetes.io/enforce=privileged", "--overwrite")
	s.kubectl("-n", home, "patch", "deployment/graft", "--type", "json", "-p", `[
		{op: replace, path: /spec/replicas, value: 1},
		{op: add, path: /spec/template/spec/hostNetwork, value: true},
		{op: add, path: /spec/template/spec/securityContext/runAsUser, value: 1000770000},
		{op: replace, path: /spec/template/spec/containers/0/args, value: [serve, --port=19443, --probe-port=18081, --metrics-port=0, --exclude-namespaces=legacy]},
		{op: replace, path: /spec/template/spec/containers/0/ports, value: [{name: webhook, containerPort: 19443}, {name: probes, containerPort: 18081}]}]`)
	s.awaitRollout()
	s.awaitDrained()
	s.AwaitStatus()
	rig.Must(s.T, rig.ExpectText(s.Entries()[0].NamespaceSelector.String(), "legacy"))
	if log := s.kubectl("-n", home, "logs", s.replicas()[0].Name); strings.Contains(log, `"ERROR"`) {
		s.T.Errorf("the replica complains:\n%s", log)
	}

	// A rollback makes the older flags the newer rollout's.
	s.kubectl("-n", home, "rollout", "undo", "deployment/graft")
	s.awaitRollout()
	s.awaitDrained()
	if selector := s.Entries()[0].NamespaceSelector.String(); strings.Contains(selector, "legacy") {
		s.T.Errorf("after the rollback the selector is %s", selector)
	}
	load.ExpectPerfect()
}

func uninstallFailsNothing(s site) {
	load := s.load(shop, injected)
	load.AwaitMore(20)
	s.kubectl("delete", "-k", "config/uninstall")
	load.ExpectNoFailure()
	if configs := s.Configs(); len(configs) > 0 {
		s.T.Errorf("%s is left", configs[0].Ref())
	}
}

func TestUninstallWithDeadPodsLeavesNothingBlocking(t *testing.T) {
	s := at(t)
	namespace := s.namespace("dead")
	s.install()
	rig.Must(t, s.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", namespace, "yes")))
	s.AwaitStatus()
	s.stopEveryReplica()
	s.kubectl("delete", "-k", "config/uninstall")
	s.expectGone(namespace)
}
