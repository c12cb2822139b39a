//go:build e2e

// Package e2e tests Graft on the cluster that KUBECONFIG names. The image
// graft:dev must be on its nodes, and kubectl and helm on the PATH.
//
// E2E_BUSYBOX names an image with a shell, for the workloads (busybox:1.37).
// E2E_POD_NETWORK=1 says that this machine can reach the Pods' addresses.
// E2E_ON_NODE=1 says that the tests share the loopback of the only node.
// E2E_NODE_TOOL names a program that takes `cut NODE`, after which its packets vanish, and `mend NODE`.
// E2E_DIST=1 says that the image of dist/ is loaded too, and tests that release.
// E2E_RELEASED=1 says that the image of hack/released.sh is loaded, and tests an upgrade from it.
package e2e

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/rig"
)

var (
	cluster *rig.Cluster
	busybox = cmp.Or(os.Getenv("E2E_BUSYBOX"), "busybox:1.37")
)

const home = "graft-system"

func TestMain(m *testing.M) {
	os.Exit(rig.RunTests(m, func(t rig.T) {
		kubeconfig := os.Getenv("KUBECONFIG")
		if kubeconfig == "" {
			t.Fatalf("set KUBECONFIG to a cluster that the tests may change")
		}
		cluster = rig.Connect(t, rig.Build(t, "./cmd/graft"), rig.Try(clientcmd.BuildConfigFromFlags("", kubeconfig)).Must(t), kubeconfig)
		configs := rig.Try(webhookconfig.Read(t.Context(), cluster, webhookconfig.Pair("graft"))).Must(t)
		if _, err := cluster.CoreV1().Namespaces().Get(t.Context(), home, metav1.GetOptions{}); len(configs) > 0 || !apierrors.IsNotFound(err) {
			t.Fatalf("this cluster already has Graft, which the tests would uninstall")
		}
	}))
}

// A site is Graft on the cluster.
type site struct{ *rig.Site }

func at(t *testing.T) site {
	return site{&rig.Site{Cluster: cluster, T: t, Home: home, Configurations: "graft"}}
}

func (s site) kubectl(args ...string) string {
	s.T.Helper()
	return rig.Try(rig.Run(s.T, "kubectl", args...)).Must(s.T)
}

func (s site) install() {
	s.T.Cleanup(func() { s.kubectl("delete", "-k", "config/default", "--ignore-not-found") })
	s.kubectl("apply", "-k", "config/default")
}

func (s site) awaitRollout() {
	s.T.Helper()
	s.kubectl("-n", s.Home, "rollout", "status", "deployment", "--timeout", "3m")
}

func (s site) restart() {
	s.T.Helper()
	s.kubectl("-n", s.Home, "rollout", "restart", "deployment")
	s.awaitRollout()
}

// namespace makes a namespace for the length of the test.
func (s site) namespace(name string) string {
	s.EnsureNamespace(s.T, name, nil)
	s.T.Cleanup(func() { s.kubectl("delete", "namespace", name, "--wait=false") })
	return name
}

func (s site) pods(namespace, selector string) []corev1.Pod {
	return rig.Try(s.CoreV1().Pods(namespace).List(s.T.Context(), metav1.ListOptions{LabelSelector: selector})).Must(s.T).Items
}

// replicas returns the Deployment's Pods that are not on their way out.
func (s site) replicas() (staying []corev1.Pod) {
	for _, pod := range s.pods(s.Home, "pod-template-hash") {
		if pod.DeletionTimestamp == nil {
			staying = append(staying, pod)
		}
	}
	return staying
}

// awaitDrained waits until the last Pod of an earlier rollout is gone.
func (s site) awaitDrained() {
	rig.Await(s.T, "old Pods to end", func() error {
		return rig.Expect(len(s.replicas()) == len(s.pods(s.Home, "pod-template-hash")), "some are draining")
	})
}

// stopEveryReplica waits until the Deployment has no Pod left, not even one that is draining.
func (s site) stopEveryReplica() {
	s.kubectl("-n", s.Home, "scale", "deployment/graft", "--replicas", "0")
	rig.Await(s.T, "every Pod to end", func() error {
		return rig.Expect(len(s.pods(s.Home, "pod-template-hash")) == 0, "some are left")
	})
}

func (s site) evictOne() {
	rig.Await(s.T, "the budget to allow an eviction", func() error {
		eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: s.Home, Name: s.replicas()[0].Name}}
		return s.CoreV1().Pods(s.Home).EvictV1(s.T.Context(), eviction)
	})
	s.awaitDrained()
	s.awaitRollout()
}

func (s site) expectNoRestarts() {
	s.T.Helper()
	for _, pod := range s.pods(s.Home, "") {
		for _, container := range pod.Status.ContainerStatuses {
			if container.RestartCount > 0 {
				s.T.Errorf("%s restarted: %s", pod.Name, container.LastTerminationState.String())
			}
		}
	}
}

// metrics reads a Pod's metrics through the API server.
func (s site) metrics(pod string) string {
	return string(rig.Try(s.CoreV1().Pods(s.Home).ProxyGet("http", pod, "8080", "metrics", nil).DoRaw(s.T.Context())).Must(s.T))
}

// load creates Pods in a namespace, which a policy should give a label.
func (s site) load(namespace, label string) *rig.Load {
	admit := func(ctx context.Context) error { return s.Admit(ctx, namespace, label) }
	return rig.StartLoad(s.T, 25*time.Millisecond, admit, admit, admit)
}

func (s site) awaitLabel(namespace string) {
	s.T.Helper()
	rig.Await(s.T, "Pods to be labelled", func() error { return s.Admit(s.T.Context(), namespace, "grafted") })
}

const sleeper = `[sh, -c, "trap exit TERM; sleep 3600 & wait"]`

// podTemplate returns a pod template, in YAML's flow style.
func podTemplate(app, restartPolicy, command string) string {
	return fmt.Sprintf(`{metadata: {labels: {app: %s}}, spec: {restartPolicy: %s, terminationGracePeriodSeconds: 1,
  containers: [{name: app, image: %q, command: %s}]}}`, app, restartPolicy, busybox, command)
}

func workload(kind, namespace, name string) string {
	return fmt.Sprintf("{apiVersion: apps/v1, kind: %s, metadata: {namespace: %s, name: %s}, spec: {selector: {matchLabels: {app: %[3]s}}, template: %s}}",
		kind, namespace, name, podTemplate(name, "Always", sleeper))
}

// shopPolicy is the benchmark's policy, with a sidecar that can run here.
func shopPolicy(t rig.T) string {
	return strings.Replace(rig.Read(t, "test/bench/testdata/policy.yaml"),
		`image: "registry.example/log-shipper:3.1.4", args: [--source=/var/log/app]`, fmt.Sprintf("image: %q, command: %s", busybox, sleeper), 1)
}

// setting returns a number from the environment.
func setting(t rig.T, name string, otherwise int) int {
	return rig.Try(strconv.Atoi(cmp.Or(os.Getenv(name), strconv.Itoa(otherwise)))).Must(t)
}
