package integration

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/rig"
)

func TestTwentyRestartsFailNothing(t *testing.T) {
	rig.Long(t)
	in, replicas, load := underLoad(t)
	for range 10 {
		replicas = in.Roll(replicas)
	}
	expectUnharmed(in, load)
}

func TestARolloutThatChangesNamesDoesNotFight(t *testing.T) {
	in, old, load := underLoad(t, "--dns-names", "old.example")
	service := in.Rename("{apiVersion: v1, kind: Service, metadata: {name: renamed, namespace: graft-system}}")
	rig.Must(t, in.Apply(t.Context(), service...))
	in.Flags = append(in.Flags[:len(in.Flags)-2], "--dns-names", "new.example", "--service", "renamed")
	in.Up(2)
	rig.Await(t, "the entries to move", func() error { return rig.ExpectText(webhookconfig.Host(in.Entries()[0]), "renamed.") })
	in.AwaitConverged()
	names := rig.Try(in.Pair()).Must(t).Certificate.Leaf.DNSNames
	rig.Must(t, rig.ExpectText(strings.Join(names, " "), "old.example", "new.example", "renamed.", "graft."))
	rig.Try(in.CLI("rotate", "--service", "renamed")).Must(t)
	in.AwaitConverged()
	for _, replica := range old {
		replica.Stop()
	}
	expectUnharmed(in, load)
}

func TestARolloutToExternalCertificatesFailsNothing(t *testing.T) {
	in, old, load := underLoad(t, "--ca-grace", "10s")
	company := rig.NewCompanyCA(t)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: in.Home, Name: "company"}, Data: company.Issue(serviceName(in), time.Now().Add(time.Hour))}
	rig.Must(t, in.Objects.Create(t.Context(), secret))
	in.Roll(old, "--external-certs", "--secret", "company")
	in.Clock.Hurry() // through the grace period
	rig.Await(t, "the company's CA alone", func() error {
		return rig.Expect(string(in.Entries()[0].ClientConfig.CABundle) == string(company.PEM), "there are others")
	})
	load.ExpectPerfect()
}

// recordEntries returns a function that tells every state that the mutating
// entries have had since, each as describe gives it, without repeats in a row.
func recordEntries(in *rig.Install, describe func(webhookconfig.Entry) string) func() []string {
	t, configs := in.T, in.AdmissionregistrationV1().MutatingWebhookConfigurations()
	start := in.Configs()[0]
	events := rig.Try(configs.Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + start.Name, ResourceVersion: start.ResourceVersion})).Must(t)
	t.Cleanup(events.Stop)
	return func() []string {
		end := in.Configs()[0].ResourceVersion
		var states []string
		for config := (&admissionregistrationv1.MutatingWebhookConfiguration{ObjectMeta: start.ObjectMeta, Webhooks: start.Entries}); ; {
			var parts []string
			for _, entry := range config.Webhooks {
				parts = append(parts, describe(entry))
			}
			if states = append(states, strings.Join(parts, " ")); config.ResourceVersion == end {
				return slices.Compact(states)
			}
			var ok bool
			if config, ok = (<-events.ResultChan()).Object.(*admissionregistrationv1.MutatingWebhookConfiguration); !ok {
				t.Fatalf("the watch ended")
			}
		}
	}
}

func TestEntriesNeverFlapWhileAReplicaLags(t *testing.T) {
	in, replicas, load := underLoad(t)
	replicas[1].API.Lag(2 * time.Second)
	first := webhookconfig.ReadStamp(in.Configs()[0].Annotations).Generation
	history := recordEntries(in, func(e webhookconfig.Entry) string {
		route, _ := policy.ParseRoute(webhookconfig.Path(e))
		generation, _, _ := strings.Cut(route.Version, "-")
		return fmt.Sprintf("%s/%d", generation, *e.TimeoutSeconds)
	})
	put := func(configMap, name, extra string) {
		text := strings.Replace(rig.LabelPolicy(name, in.Workloads, "yes"), "rules:", extra+"rules:", 1)
		rig.Must(t, in.PutPolicy(t.Context(), configMap, text))
		in.AwaitStatus()
	}
	put("second", "second", "")
	put("second", "second", "  timeoutSeconds: 7\n")
	in.DeleteConfigMap("label")
	in.AwaitStatus()
	put("second", "renamed", "")
	put("moved", "renamed", "")
	in.DeleteConfigMap("second")
	in.AwaitStatus()
	expectUnharmed(in, load)
	var want []string
	for i, timeout := range []int{5, 5, 7, 7, 5, 5} { // the second entry is for node-critical Pods
		want = append(want, fmt.Sprintf("%d/%d %[1]d/10", first+i, timeout))
	}
	if got := history(); !slices.Equal(got, want) {
		t.Errorf("the entries were %q, want %q", got, want)
	}
}

func TestTheNewerRolloutsFlagsWin(t *testing.T) {
	in, _, load := underLoad(t)
	history := recordEntries(in, func(e webhookconfig.Entry) string {
		return fmt.Sprint(strings.Contains(e.NamespaceSelector.String(), "legacy"))
	})
	newer := in.Up(1, "--exclude-namespaces", "legacy")[0]
	in.AwaitConverged()
	rig.Must(t, in.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", in.Workloads, "still")))
	in.AwaitConverged()
	// The old entry stays beside the new ones until those fail closed.
	got := slices.DeleteFunc(history(), func(entries string) bool { return entries == "false true true" })
	if !slices.Equal(got, []string{"false false", "true true"}) {
		t.Errorf("whether the new exclusion was there went %q", got)
	}

	t.Log("with the newer rollout gone, the older takes up the next change")
	newer.Stop()
	rig.Must(t, in.PutPolicy(t.Context(), "other", rig.LabelPolicy("other", in.Workloads, "yes")))
	in.Clock.Hurry()
	in.AwaitClosed("other")
	in.Clock.Resume()
	expectUnharmed(in, load)
}

func TestWithNoReplicaTheClusterCanStillRecover(t *testing.T) {
	in := install(t, "--exclude-namespaces", "tools-*,legacy")
	// Other tests share the cluster, so the policy picks its Pods by a label.
	rig.Must(t, in.PutPolicy(t.Context(), "all", strings.Replace(rig.LabelPolicy("all", in.Home, "yes"),
		"namespaceSelector: {matchLabels: {kubernetes.io/metadata.name:", "objectSelector: {matchLabels: {test:", 1)))
	replica := in.Up(1)[0]
	in.AwaitClosed("all")
	replica.Kill()
	create := func(namespace string) error {
		in.EnsureNamespace(t, namespace, nil)
		pod := rig.NewPod()
		pod.Labels = map[string]string{"test": in.Home}
		_, err := in.CoreV1().Pods(namespace).Create(t.Context(), pod, rig.DryRun)
		return err
	}
	rig.Await(t, "the entry to take effect", func() error { return rig.ExpectText(fmt.Sprint(create(in.Workloads)), "failed calling webhook") })
	for _, namespace := range []string{"kube-system", "openshift-dns", "calico-system", "tools-ci", "legacy"} {
		rig.Must(t, create(namespace))
	}
	expectError(t, create(in.Home), "violates PodSecurity") // which comes after the mutating webhooks
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "node", Labels: map[string]string{"test": in.Home}}}
	rig.Try(in.CoordinationV1().Leases("kube-node-lease").Create(t.Context(), lease, rig.DryRun)).Must(t)
	in.Up(1)
	rig.Await(t, "recovery", func() error { return create(in.Workloads) })
}

func TestInstallAndUninstallFailNothing(t *testing.T) {
	in := install(t)
	load := in.APILoad()
	replicas := in.UpLabelling(2)
	in.DeleteConfigs()
	rig.Await(t, "the API server to forget Graft", func() error {
		return rig.Expect(errors.Is(in.Admit(t.Context(), in.Workloads, "grafted"), rig.ErrUnmutated), "it is still called")
	})
	rig.Await(t, "the metric", func() error {
		return rig.Expect(sumOf(t, `graft_webhook_entries{configuration="mutating"}`, replicas...) == -2, "it does not say missing")
	})
	_, err := in.CLI("status")
	expectError(t, err, "exit status 1", "does not exist, and Graft never creates it")
	later := in.Roll(replicas[:1])[0] // a missing configuration makes no demand on readiness
	rig.Must(t, rig.ExpectText(later.Log(), "TargetMissing", in.Configurations))
	load.ExpectNoFailure()
	in.Balancer.ExpectSteadyReadiness()
	if configs := in.Configs(); len(configs) > 0 {
		t.Errorf("%s was recreated", configs[0].Ref())
	}
}

func TestAReplicaServesOnIPv6(t *testing.T) {
	in := install(t)
	host := "::1"
	if listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "[::1]:0"); err != nil {
		t.Skipf("this machine has no IPv6 loopback: %v", err)
	} else {
		rig.Must(t, listener.Close())
	}
	rig.Must(t, in.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", in.Workloads, "yes")))
	in.StartProgram(in.Binary, func(r *rig.Replica) []string {
		r.Host = host
		return in.ServeArgs(r)
	}).AwaitReady()
	in.AwaitClosed("label")
	expectUnharmed(in, in.Load())
}
