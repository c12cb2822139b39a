// The demo runs Graft against a real API server, and replaces its CA under load.
package main

import (
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/trust"
)

const policy = `apiVersion: graft.sh/v1
kind: Policy
name: demo
match:
- resources: [pods]
rules:
- name: label
  set: {metadata: {labels: {grafted: "yes"}}}
- name: log-shipper
  sidecar:
    container: {name: log-shipper, image: "registry.example/log-shipper:3"}
- name: requests
  each: containers
  default: {resources: {requests: {cpu: 50m, memory: 64Mi}}}
`

func main() { os.Exit(rig.Main(demo)) }

func demo(t rig.T) {
	t.Logf("==> Starting etcd, kube-apiserver and two replicas of graft, under the RBAC of config/default")
	in := rig.StartCluster(t, rig.Build(t, "./cmd/graft")).Install(t)
	in.Up(2)
	t.Logf("\n==> A Pod, before any policy\n%s", showPod(in))

	t.Logf("==> Applying a policy\n%s", indent(policy))
	rig.Must(t, in.PutPolicy(t.Context(), "demo", policy))
	in.AwaitClosed("demo")
	in.AwaitLabel()
	t.Logf("==> The same Pod now\n%s", showPod(in))
	t.Logf("==> graft status\n%s", indent(rig.Try(in.CLI("status", "--wait")).Must(t)))

	old, load := rig.Try(in.Pair()).Must(t).CA.Fingerprint, in.Load()
	load.AwaitMore(100)
	t.Logf("==> graft rotate --ca, while Pods are being admitted\n%s", indent(rig.Try(in.CLI("rotate", "--ca")).Must(t)))
	current := in.AwaitNewCA(old).CA.Fingerprint
	rig.Await(t, "the switch", in.AllServeTheSecret)
	t.Logf("==> Both replicas serve a certificate of CA %s", trust.Short(current))
	in.AwaitConverged()
	t.Logf("==> CA %s has left the caBundle\n", trust.Short(old))
	load.ExpectPerfect()
}

// showPod has a Pod admitted, and shows the parts that the policy is about.
func showPod(in *rig.Install) string {
	pod := rig.Try(in.CoreV1().Pods(in.Workloads).Create(in.T.Context(), rig.NewPod(), rig.DryRun)).Must(in.T)
	brief := func(containers []corev1.Container) (kept []corev1.Container) {
		for _, c := range containers {
			kept = append(kept, corev1.Container{Name: c.Name, Image: c.Image, Resources: c.Resources, RestartPolicy: c.RestartPolicy})
		}
		return kept
	}
	return indent(string(rig.Try(yaml.Marshal(corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels},
		Spec:       corev1.PodSpec{InitContainers: brief(pod.Spec.InitContainers), Containers: brief(pod.Spec.Containers)},
	})).Must(in.T)))
}

func indent(text string) string {
	return "    " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n    ") + "\n"
}
