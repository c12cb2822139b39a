package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
)

func TestALeftoverBundleIsCorrectedBeforeReady(t *testing.T) {
	t.Parallel()
	for name, bundle := range map[string][]byte{"foreign": rig.NewCompanyCA(t).PEM, "garbage": []byte("garbage")} {
		t.Run(name, func(t *testing.T) {
			in := install(t, "--ca-grace", "1h")
			in.UpLabelling(1)[0].Stop()
			in.DeleteConfigMap("graft-state-ca")
			in.SecretFaults()["deleted"]()
			rig.Must(t, in.SetBundle(bundle))
			in.Up(1)
			rig.Must(t, in.OneCA())
			in.AwaitLabel()
		})
	}
}

func TestAStrangersCAIsTakenOutOfTheBundle(t *testing.T) {
	in := install(t, "--ca-grace", "1h")
	in.UpLabelling(2)
	load := in.Load()
	rig.Must(t, in.SetBundle(append(in.Entries()[0].ClientConfig.CABundle, rig.NewCompanyCA(t).PEM...)))
	expectUnharmed(in, load)
}

// replaceConfigs does what kubectl replace does with the shipped manifests.
func replaceConfigs(in *rig.Install) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		for i, config := range in.Configs() {
			empty := in.Manifests("config/default")[i]
			empty.SetResourceVersion(config.ResourceVersion)
			if err := in.Objects.Update(in.T.Context(), empty); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestAWipedConfigurationIsRepairedByReplicasThatStayReady(t *testing.T) {
	in := install(t)
	replicas := in.UpLabelling(2)
	for name, wipe := range map[string]func() error{
		"an empty caBundle": func() error { return in.SetBundle(nil) },
		"kubectl replace":   func() error { return replaceConfigs(in) },
	} {
		load := in.APILoad()
		load.AwaitMore(10)
		rig.Must(t, wipe())
		start := time.Now()
		in.AwaitClosed("label")
		rig.Await(t, "the repair", in.OneCA)
		took := time.Since(start)
		in.AwaitLabel()
		load.Stop()
		t.Logf("%s: repaired in %s; %s", name, took.Round(time.Millisecond), load)
	}
	expectUnharmed(in, in.Load())
	awaitEvent(in, "BundleRepaired", "EntriesRepaired")
	if sumOf(t, `graft_certificate_repairs_total{object="bundle"}`, replicas...) == 0 {
		t.Error("no repair was counted")
	}
}

func guard(in *rig.Install) {
	for _, object := range in.Guard("config/default") {
		rig.Must(in.T, in.Apply(in.T.Context(), object))
		in.T.Cleanup(func() { rig.Must(in.T, in.Objects.Delete(context.Background(), object)) })
	}
}

func TestOnlyAnAdministratorCreatesAnExcludedNamespace(t *testing.T) {
	in := install(t)
	guard(in)
	in.MustApply(t, fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: maker-%s},
  rules: [{apiGroups: [""], resources: [namespaces], verbs: [create]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: maker-%[1]s},
  roleRef: {kind: ClusterRole, name: maker-%[1]s}, subjects: [{kind: User, name: %[1]s}]}`, in.Workloads))
	config := rest.CopyConfig(in.Config)
	config.Impersonate.UserName = in.Workloads
	create := func(as kubernetes.Interface, name metav1.ObjectMeta) error {
		_, err := as.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: name}, rig.DryRun)
		return err
	}
	maker, reserved := kubernetes.NewForConfigOrDie(config), []metav1.ObjectMeta{{GenerateName: "openshift-"}}
	for _, pattern := range slices.Concat(resource.PlatformNamespaces(), resource.SystemNamespaces()) {
		reserved = append(reserved, metav1.ObjectMeta{Name: strings.Replace(pattern, "*", "x", 1)})
	}
	for _, name := range reserved {
		rig.Await(t, "a refusal", func() error { return rig.ExpectText(fmt.Sprint(create(maker, name)), "only an administrator") })
		rig.Must(t, client.IgnoreAlreadyExists(create(in, name)))
	}
	for _, name := range []string{"openshift", "calico-systems", "my-openshift-x"} {
		rig.Must(t, create(maker, metav1.ObjectMeta{Name: name}))
	}
}

func TestTheGuardRefusesAWipeAndNothingElse(t *testing.T) {
	in, _, load := underLoad(t)
	guard(in)
	rig.Await(t, "the guard", func() error {
		config := rig.Try(in.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(t.Context(), in.Configurations, metav1.GetOptions{})).Must(t)
		config.Webhooks = nil
		return rig.Expect(in.Objects.Update(t.Context(), config, client.DryRunAll) != nil, "a wipe is allowed")
	})
	expectError(t, in.SetBundle(nil), "would empty Graft's caBundle")
	expectError(t, in.SetBundle([]byte("\n")), "would empty Graft's caBundle")
	expectError(t, replaceConfigs(in), "would remove all of Graft's entries")

	rig.Must(t, in.Apply(t.Context(), in.Manifests("config/default")...))
	rig.Try(in.CLI("rotate", "--ca")).Must(t)
	expectUnharmed(in, load)
	in.DeleteConfigMap("label")
	rig.Await(t, "Graft to remove its last mutating entry", func() error { return rig.Expect(len(in.Configs()[0].Entries) == 0, "it is there") })
	in.DeleteConfigs()
}

func TestApplyingTheManifestsAgainChangesNothing(t *testing.T) {
	in, _, load := underLoad(t)
	rig.Try(in.CLI("rotate", "--ca")).Must(t)
	in.AwaitConverged()
	before := in.Configs()
	rig.Must(t, in.Apply(t.Context(), in.Manifests("config/default")...))
	for i, after := range in.Configs() {
		if after.ResourceVersion != before[i].ResourceVersion {
			t.Errorf("%s changed", after.Ref())
		}
	}
	expectUnharmed(in, load)
}

func TestAPlatformsSelectorTermsAreKept(t *testing.T) {
	in, _, load := underLoad(t)
	term := metav1.LabelSelectorRequirement{Key: "kubernetes.azure.com/managedby", Operator: metav1.LabelSelectorOpNotIn, Values: []string{"aks"}}
	rig.Must(t, in.PatchConfigs(func(config *webhookconfig.Config) []webhookconfig.Change {
		for i := range config.Entries {
			selector := config.Entries[i].NamespaceSelector
			selector.MatchExpressions = append([]metav1.LabelSelectorRequirement{term}, selector.MatchExpressions...)
		}
		return []webhookconfig.Change{{Path: "/webhooks", Value: config.Entries}}
	}))
	generation := in.Configs()[0].Generation
	in.AwaitConverged()
	if now := in.Configs()[0].Generation; now != generation {
		t.Errorf("the generation went from %d to %d", generation, now)
	}

	// Graft's own terms still come and go with the policy.
	plain := rig.LabelPolicy("label", in.Workloads, "yes")
	for _, edit := range []struct {
		text  string
		terms int
	}{
		{strings.Replace(plain, "{matchLabels", "{matchExpressions: [{key: skip, operator: DoesNotExist}], matchLabels", 1), 4},
		{plain, 3},
	} {
		rig.Must(t, in.PutPolicy(t.Context(), "label", edit.text))
		in.AwaitStatus()
		selector := in.Entries()[0].NamespaceSelector
		if len(selector.MatchExpressions) != edit.terms || !strings.Contains(selector.String(), term.Key) {
			t.Errorf("expected %d terms, the platform's among them, in %s", edit.terms, selector)
		}
	}
	expectUnharmed(in, load)
}

func TestAWriterThatKeepsUndoingTheEntriesGetsNoFight(t *testing.T) {
	rig.Long(t)
	in := install(t)
	replica := in.UpLabelling(1)[0]
	in.Clock.Stop()
	undone := 0
	rig.Await(t, "Graft to back off", func() error {
		if config := in.Configs()[0]; *config.Entries[0].TimeoutSeconds != 9 {
			config.Entries[0].TimeoutSeconds = new(int32(9))
			if webhookconfig.Patch(t.Context(), in.Cluster, config, webhookconfig.Change{Path: "/webhooks", Value: config.Entries}) == nil {
				undone++
			}
		}
		return rig.ExpectText(replica.Log(), "another writer keeps changing")
	})
	if undone > 45 {
		t.Errorf("Graft wrote %d times before it backed off", undone)
	}
	in.AwaitLabel()
	in.Balancer.ExpectSteadyReadiness()
}

// The other writer meets every replica alike, so going unready would empty the Service.
func TestAWriterThatKeepsWipingTheBundleGetsNoFightFromAReplicaThatStaysReady(t *testing.T) {
	rig.Long(t)
	in := install(t)
	replica := in.UpLabelling(1)[0]
	in.Clock.Stop()
	rig.Await(t, "Graft to back off", func() error {
		if config := in.Configs()[0]; len(config.Entries[0].ClientConfig.CABundle) > 0 {
			// Losing a race only means another turn.
			_ = webhookconfig.Patch(t.Context(), in.Cluster, config, webhookconfig.Change{Path: "/webhooks/0/clientConfig/caBundle", Value: ""})
		}
		return rig.ExpectText(replica.Log(), "another writer keeps changing the caBundle")
	})
	rig.Must(t, replica.Ready())
	if repairs := sumOf(t, `graft_certificate_repairs_total{object="bundle"}`, replica); repairs > 45 {
		t.Errorf("Graft wrote %.0f times before it backed off", repairs)
	}
	in.Clock.Hurry()
	rig.Await(t, "a later repair", in.OneCA)
	in.AwaitLabel()
	in.Balancer.ExpectSteadyReadiness()
}

func TestAMissingPermissionIsNamedAndAGrantHeals(t *testing.T) {
	t.Parallel()
	for _, verb := range []string{"patch", "list"} {
		t.Run(verb, func(t *testing.T) {
			in := install(t)
			grant := withhold(in, verb, "mutatingwebhookconfigurations")
			rig.Must(t, in.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", in.Workloads, "yes")))
			replica := in.Start()
			replica.AwaitUnready("cannot "+verb, "mutatingwebhookconfigurations")
			if sumOf(t, `graft_readiness_check{check="registration"}`, replica) != 0 {
				t.Error("the metric says that the check passes")
			}
			grant()
			replica.AwaitReady()
			in.AwaitClosed("label")
			in.AwaitLabel()
		})
	}
}

func TestAReplicaThatCannotRepairTheBundleIsNotReady(t *testing.T) {
	in := install(t)
	replica := in.UpLabelling(1)[0]
	grant := withhold(in, "patch", "mutatingwebhookconfigurations")
	rig.Must(t, in.SetBundle(nil))
	replica.AwaitUnready("the caBundle does not hold the CA", "cannot patch")
	grant()
	replica.AwaitReady()
	in.AwaitLabel()
}

func TestNoOutageWeakensAnEntry(t *testing.T) {
	in := install(t, "--endpoint-settle", "1h")
	rig.Must(t, in.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", in.Workloads, "yes")))
	first := in.Up(1)[0]
	if got := *in.Entries()[0].FailurePolicy; got != admissionregistrationv1.Ignore {
		t.Fatalf("a new entry has failurePolicy %s", got)
	}
	second := in.Up(1, "--endpoint-settle", "1ms")[0]
	in.AwaitClosed("label")
	first.Kill()
	second.Kill()
	in.Up(1)
	if got := *in.Entries()[0].FailurePolicy; got != admissionregistrationv1.Fail {
		t.Fatalf("after a restart the entry has failurePolicy %s", got)
	}
}
