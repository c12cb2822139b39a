//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/rig"
)

// A fleet is a site on three nodes. The first has the API server that the tests talk to, and is never
// lost. The second has another API server.
type fleet struct {
	site
	first, second, third string
	// servers are the addresses of the API servers.
	servers []string
	// tool takes "cut NODE" and "mend NODE".
	tool, workloads string
}

func TestNodes(t *testing.T) {
	f := findFleet(t)
	f.workloads = f.namespace("nodes")
	f.install()
	rig.Must(t, f.PutPolicy(t.Context(), "label", strings.Replace(rig.LabelPolicy("label", f.workloads, "yes"), "rules:",
		"rules:\n- {name: labelled, require: \"'grafted' in object.metadata.labels\"}", 1)))
	f.AwaitStatus()
	for _, step := range []struct {
		name string
		run  func(fleet)
	}{
		{"a rollout leaves the replicas on different nodes", rolloutSpreads},
		{"a drain and a CA change fail nothing", drainFailsNothing},
		{"one node is lost", oneNodeIsLost},
		{"an API server is lost", anAPIServerIsLost},
		{"every replica's node is lost", everyNodeIsLost},
	} {
		t.Run(step.name, func(t *testing.T) {
			f.site = at(t)
			step.run(f)
		})
	}
}

func findFleet(t *testing.T) fleet {
	f := fleet{site: at(t), tool: os.Getenv("E2E_NODE_TOOL")}
	if _, err := exec.LookPath(f.tool); err != nil {
		t.Skip("nothing can cut a node off: set E2E_NODE_TOOL to a program that takes `cut NODE` and `mend NODE`")
	}
	slice := rig.Try(f.DiscoveryV1().EndpointSlices("default").Get(t.Context(), "kubernetes", metav1.GetOptions{})).Must(t)
	for _, endpoint := range slice.Endpoints {
		f.servers = append(f.servers, net.JoinHostPort(endpoint.Addresses[0], fmt.Sprint(*slice.Ports[0].Port)))
	}
	for _, node := range rig.Try(f.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})).Must(t).Items {
		at := func(server string) bool {
			return slices.ContainsFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return strings.HasPrefix(server, a.Address+":") })
		}
		switch {
		case at(strings.TrimPrefix(f.Config.Host, "https://")):
			f.first = node.Name
		case slices.ContainsFunc(f.servers, at):
			f.second = node.Name
		default:
			f.third = node.Name
		}
	}
	if f.first == "" || f.second == "" || f.third == "" {
		t.Skip("this needs three nodes, two of them with an API server, and a KUBECONFIG that names one of those by its address")
	}
	return f
}

// cut loses a node until it is mended.
func (f fleet) cut(node string) (mend func()) {
	rig.Try(rig.Run(f.T, f.tool, "cut", node)).Must(f.T)
	return func() {
		rig.Try(rig.Run(f.T, f.tool, "mend", node)).Must(f.T)
		rig.Await(f.T, "the node to be back", func() error {
			state := f.kubectl("get", "node", node, "-o", `jsonpath={.spec.taints}{.status.conditions[?(@.type=="Ready")].status}`)
			return rig.Expect(state == "True", "it is %s", state)
		})
	}
}

// avoid moves the replicas off a node, and leaves it free.
func (f fleet) avoid(node string) {
	f.kubectl("cordon", node)
	f.restart()
	f.awaitDrained()
	f.kubectl("uncordon", node)
	f.AwaitStatus()
}

func (f fleet) expectSpread() {
	f.T.Helper()
	if replicas := f.replicas(); replicas[0].Spec.NodeName == replicas[1].Spec.NodeName {
		f.T.Errorf("both replicas are on %s", replicas[0].Spec.NodeName)
	}
}

func rolloutSpreads(f fleet) {
	// This is the hard case: two nodes, each with an old replica, and one of them preferred.
	f.kubectl("cordon", f.third)
	defer f.kubectl("uncordon", f.third)
	const role = "node-role.kubernetes.io/control-plane"
	if !strings.Contains(f.kubectl("get", "node", f.first, "--show-labels"), role) {
		f.kubectl("label", "node", f.first, role+"=")
		defer f.kubectl("label", "node", f.first, role+"-")
	}
	for range setting(f.T, "E2E_RESTARTS", 8) {
		f.restart()
		f.expectSpread()
	}
}

func drainFailsNothing(f fleet) {
	f.avoid(f.first)
	var senders []func(context.Context) error
	for _, server := range f.servers {
		config := rest.CopyConfig(f.Config)
		config.Host = "https://" + server
		through := rig.Connect(f.T, f.Binary, config, f.Kubeconfig)
		admit := func(ctx context.Context) error { return through.Admit(ctx, f.workloads, "grafted") }
		senders = append(senders, admit, admit)
	}
	load := rig.StartLoad(f.T, 50*time.Millisecond, senders...)
	f.kubectl("drain", f.third, "--ignore-daemonsets", "--timeout", "3m")
	f.kubectl("uncordon", f.third)
	f.awaitRollout()
	f.T.Logf("after the drain: %s", load)
	rig.Try(f.CLI("rotate", "--ca")).Must(f.T)
	rig.Await(f.T, "the replicas to serve the new CA", func() error {
		var switched float64
		for _, replica := range f.replicas() {
			switched += rig.Metric(f.T, f.metrics(replica.Name), `graft_certificate_rotations_total{certificate="ca"}`)
		}
		return rig.Expect(switched >= 2, "%v have", switched)
	})
	f.restart() // so that the API servers make new connections
	load.ExpectPerfect()
}

func oneNodeIsLost(f fleet) {
	f.avoid(f.first)
	load := f.load(f.workloads, "grafted")
	load.AwaitMore(100)
	victim := f.replicaInUse()
	defer f.cut(victim.Spec.NodeName)()
	rig.Await(f.T, "a replacement", func() error {
		return rig.Expect(!slices.ContainsFunc(f.replicas(), func(p corev1.Pod) bool { return p.Name == victim.Name }), "none is due yet")
	})
	f.awaitRollout()
	load.Stop()
	f.T.Logf("%s", load)
	f.load(f.workloads, "grafted").ExpectPerfect()
}

func anAPIServerIsLost(f fleet) {
	// Each replica watches one API server or the other, by chance.
	f.kubectl("-n", home, "scale", "deployment/graft", "--replicas", "6")
	defer f.kubectl("-n", home, "scale", "deployment/graft", "--replicas", "2")
	f.avoid(f.second)
	replicas, start := f.replicas(), time.Now()
	defer f.cut(f.second)()
	rig.Must(f.T, f.PutPolicy(f.T.Context(), "later", rig.LabelPolicy("later", "elsewhere", "yes")))
	defer f.DeleteConfigMap("later")
	var took []time.Duration
	rig.Await(f.T, "every replica to see the policy", func() error {
		replicas = slices.DeleteFunc(replicas, func(replica corev1.Pod) bool {
			sees := rig.Metric(f.T, f.metrics(replica.Name), "graft_policies") == 2
			if sees {
				took = append(took, time.Since(start).Round(100*time.Millisecond))
			}
			return sees
		})
		return rig.Expect(len(replicas) == 0, "%d do not", len(replicas))
	})
	f.T.Logf("the replicas saw it after %v", took)
	if slices.Max(took) > 15*time.Second {
		f.T.Errorf("that is more than 15 s")
	}
}

// plugin is like a network plugin, on the first node.
func (f fleet) plugin(name string) string {
	return strings.Replace(workload("DaemonSet", f.workloads, name), "restartPolicy:",
		"serviceAccountName: plugin, hostNetwork: true, priorityClassName: system-node-critical, nodeSelector: {kubernetes.io/hostname: "+f.first+"}, restartPolicy:", 1)
}

func (f fleet) awaitPod(app string) (pod corev1.Pod) {
	rig.Await(f.T, "a Pod of "+app, func() error {
		pods := f.pods(f.workloads, "app="+app)
		if len(pods) == 0 {
			return errors.New("there is none")
		}
		pod = pods[0]
		return nil
	})
	return pod
}

func everyNodeIsLost(f fleet) {
	f.avoid(f.first)
	f.GrantPluginRights(f.T, f.workloads)
	f.MustApply(f.T, f.plugin("before"))
	if pod := f.awaitPod("before"); pod.Labels["grafted"] != "yes" {
		f.T.Errorf("while Graft is up, the plugin's Pod has only the labels %v", pod.Labels)
	}
	var firstFailure, resumed atomic.Pointer[time.Time]
	admit := func(ctx context.Context) error {
		err := f.Admit(ctx, f.workloads, "grafted")
		if err != nil {
			firstFailure.CompareAndSwap(nil, new(time.Now()))
		} else if firstFailure.Load() != nil {
			resumed.CompareAndSwap(nil, new(time.Now()))
		}
		return err
	}
	load := rig.StartLoad(f.T, 100*time.Millisecond, admit, admit, admit)
	load.AwaitMore(30)
	start := time.Now()
	defer f.cut(f.second)()
	defer f.cut(f.third)()

	f.MustApply(f.T, f.plugin("meanwhile")+"\n---\n"+workload("DaemonSet", f.workloads, "ordinary"))
	pod := f.awaitPod("meanwhile")
	f.T.Logf("the plugin's Pod was admitted after %.0f s", time.Since(start).Seconds())
	if pod.Labels["grafted"] != "" || resumed.Load() != nil || len(f.pods(f.workloads, "app=ordinary")) > 0 {
		f.T.Errorf("it should have been the only one, and unchanged")
	}
	rig.Await(f.T, "writes to resume", func() error { return rig.Expect(resumed.Load() != nil, "%s", load) })
	took := resumed.Load().Sub(start)
	f.T.Logf("writes resumed after %.0f s; %s", took.Seconds(), load)
	if took > 75*time.Second || load.Unmutated.Load() > 0 {
		f.T.Errorf("writes should fail closed, and for at most 75 s")
	}
}
