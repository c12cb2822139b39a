package integration

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/serve/deadlock"
	"graft.sh/graft/internal/serve/policystore"
	"graft.sh/graft/internal/serve/registration"
)

const daemonSetController = "system:serviceaccount:kube-system:daemon-set-controller"

func as(in *rig.Install, user string) kubernetes.Interface {
	config := rest.CopyConfig(in.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: []string{"system:masters"}}
	return kubernetes.NewForConfigOrDie(config)
}

// createPluginPod creates what a DaemonSet's controller would for a network plugin, after an edit.
func createPluginPod(in *rig.Install, user string, edit func(*corev1.Pod)) (*corev1.Pod, error) {
	pod := rig.NewPod()
	pod.Labels = map[string]string{appsv1.ControllerRevisionHashLabelKey: "1", "owner": "net"}
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "net", UID: "1", Controller: new(true)}}
	pod.Spec.HostNetwork, pod.Spec.PriorityClassName, pod.Spec.ServiceAccountName = true, "system-node-critical", "plugin"
	edit(pod)
	return as(in, user).CoreV1().Pods(in.Workloads).Create(in.T.Context(), pod, rig.DryRun)
}

func asItIs(*corev1.Pod) {}

func TestANetworkPluginsPodWaitsForGraftOnlyWhileThatAnswers(t *testing.T) {
	in := install(t)
	in.GrantPluginRights(t, in.Workloads)
	// A tenant can grant anything in her own namespace.
	in.MustApply(t, fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {namespace: %s, name: all},
		roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, name: default}]}`, in.Workloads))
	policy := func(name, rule string) string {
		return "---\n" + strings.Replace(rig.LabelPolicy(name, in.Workloads, "yes"), "rules:", "rules:\n- "+rule, 1)
	}
	rig.Must(t, in.PutPolicy(t.Context(), "all",
		// The first reads what the second adds, with the API server's defaults, so it must run again.
		policy("a", `{name: pull, set: {metadata: {annotations: {pull: "${(object.spec.containers + object.spec.?initContainers.orValue([])).map(c, c.imagePullPolicy).join(' ')}"}}}}`)+
			policy("b", `{name: sidecar, sidecar: {container: {name: side, image: side}}}`)+
			policy("c", `{name: owner, require: "object.metadata.labels.owner != 'nobody' && 'system:masters' in request.userInfo.groups"}`)+
			"---\n"+strings.Replace(rig.LabelPolicy("elsewhere", "elsewhere", "yes"), "grafted", "stray", 1)))
	replica := in.Up(1)[0]
	in.AwaitStatus()

	critical := rig.Try(createPluginPod(in, daemonSetController, asItIs)).Must(t)
	ordinary := rig.Try(createPluginPod(in, "ann", asItIs)).Must(t)
	describe := func(pod *corev1.Pod) string {
		return fmt.Sprint(pod.Labels, pod.Annotations, len(pod.Spec.InitContainers))
	}
	if describe(critical) != describe(ordinary) || critical.Annotations["pull"] != "IfNotPresent Always" {
		t.Errorf("the plugin's Pod has %s, and another %s", describe(critical), describe(ordinary))
	}
	rig.Must(t, rig.ExpectText(replica.Metrics(), `outcome="patched",policy="b",webhook="mutate"`))
	_, err := createPluginPod(in, daemonSetController, func(pod *corev1.Pod) { pod.Labels["owner"] = "nobody" })
	expectError(t, err, "denied the request", `policy "c", rule "owner"`)
	_, err = createPluginPod(in, daemonSetController, func(pod *corev1.Pod) { delete(pod.Labels, "owner") })
	expectError(t, err, "denied the request", "no such key: owner")

	replica.Kill()
	awaitRefusal := func(user string) {
		rig.Await(t, user+" to be refused", func() error {
			_, err := createPluginPod(in, user, asItIs)
			return rig.ExpectText(fmt.Sprint(err), "failed calling webhook")
		})
	}
	awaitRefusal("ann")
	for _, user := range []string{daemonSetController, "system:kube-controller-manager"} {
		rig.Try(createPluginPod(in, user, asItIs)).Must(t)
		for _, edit := range []func(*corev1.Pod){
			func(pod *corev1.Pod) { pod.Spec.HostNetwork = false },
			func(pod *corev1.Pod) { pod.Spec.ServiceAccountName = "default" },
			func(pod *corev1.Pod) { pod.Spec.PriorityClassName = "" },
			func(pod *corev1.Pod) { pod.OwnerReferences[0].Kind = "Job" },
			func(pod *corev1.Pod) { pod.OwnerReferences = nil },
		} {
			_, err = createPluginPod(in, user, edit)
			expectError(t, err, "failed calling webhook")
		}
	}
	rig.Try(createPluginPod(in, "system:serviceaccount:kube-system:replicaset-controller", func(pod *corev1.Pod) {
		pod.Labels, pod.OwnerReferences[0].Kind, pod.Spec.PriorityClassName = nil, "ReplicaSet", "system-cluster-critical"
	})).Must(t)

	replica = in.Up(1, "--admit-node-critical-pods=false")[0]
	in.AwaitStatus()
	replica.Kill()
	awaitRefusal(daemonSetController)
}

func TestAnAPIServersOwnWritesNeverWaitForGraft(t *testing.T) {
	in := install(t)
	rig.Must(t, in.PutPolicy(t.Context(), "label", strings.Replace(rig.LabelPolicy("label", in.Workloads, "yes"), "[pods]", "[services]", 1)))
	replica := in.Up(1)[0]
	in.AwaitStatus()
	replica.Kill()
	create := func(user string) error {
		service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "s"}, Spec: corev1.ServiceSpec{ClusterIP: "None"}}
		_, err := as(in, user).CoreV1().Services(in.Workloads).Create(t.Context(), service, rig.DryRun)
		return err
	}
	rig.Await(t, "another's write to fail", func() error { return rig.ExpectText(fmt.Sprint(create("ann")), "failed calling webhook") })
	rig.Must(t, create("system:apiserver"))
}

func TestAPolicyThatWouldDeadlockWithAnotherWebhookIsWarnedOf(t *testing.T) {
	in := install(t)
	other := in.Namespace(t, "other", map[string]string{"gated-by": in.Home})
	// The other's selector takes in only this test's namespace. Its server is down.
	gate := func(namespace string) string {
		return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: %s},
  webhooks: [{name: gate.other.example, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: %[1]s, name: gate}},
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}}, rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}]}`,
			other, namespace)
	}
	in.MustApply(t, gate(in.Home)+fmt.Sprintf(`
---
{apiVersion: v1, kind: Service, metadata: {namespace: %s, name: gate}, spec: {selector: {app: gate}, ports: [{port: 443}]}}`, other))
	config := func(selector string) []webhookconfig.Entry {
		text := strings.Replace(rig.LabelPolicy("wide", "", "yes"), "matchLabels: {kubernetes.io/metadata.name: }", selector, 1)
		settings := registration.Settings{Namespace: in.Home, Service: "real", Port: 443, Exclude: []string{in.Home}, AdmitNodeCritical: true}
		return registration.Gates(settings, policystore.Specs(rig.Try(engine.Load("p", []byte(text))).Must(t)))
	}
	// The rig's own Service leads out of the cluster, where no Pod can be gated.
	in.MustApply(t, fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {namespace: %s, name: real},
  spec: {selector: {app.kubernetes.io/name: graft}, ports: [{port: 443}]}}`, in.Home))
	find := func(selector string) string {
		return strings.Join(rig.Try(deadlock.Find(t.Context(), in.Cluster, in.Configurations, config(selector))).Must(t), "\n")
	}
	rig.Must(t, rig.ExpectText(find("matchLabels: {gated-by: "+in.Home+"}"), `policy "wide" can deadlock`, "gate.other.example", "NotIn, values: ["+other+"]"))
	if warnings := find("matchLabels: {gated-by: nobody}"); warnings != "" {
		t.Errorf("a policy that leaves the other's Pods alone got: %s", warnings)
	}
	in.MustApply(t, gate("elsewhere"))
	if warnings := find("matchLabels: {gated-by: " + in.Home + "}"); warnings != "" {
		t.Errorf("with Graft's Pods left alone, it got: %s", warnings)
	}
}

func TestTwoInstallationsDoNotWaitForEachOther(t *testing.T) {
	in := install(t)
	other := cluster.Install(t)
	rig.Must(t, in.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", other.Home, "yes")))
	replica := in.Up(1)[0]
	in.AwaitStatus()
	in.EnsureNamespace(t, other.Home, nil)
	template := rig.Try(in.AppsV1().Deployments(other.Home).Get(t.Context(), "graft", metav1.GetOptions{})).Must(t).Spec.Template
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Name, pod.OwnerReferences = "graft", []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "graft", UID: "1"}}
	create := func() (*corev1.Pod, error) {
		return as(in, "system:serviceaccount:kube-system:replicaset-controller").CoreV1().Pods(other.Home).Create(t.Context(), pod, rig.DryRun)
	}
	// No controller says how much of the quota is used.
	rig.Must(t, in.CoreV1().ResourceQuotas(other.Home).Delete(t.Context(), "graft", metav1.DeleteOptions{}))
	rig.Await(t, "a mutated Pod", func() error {
		created, err := create()
		return cmp.Or(err, rig.Expect(created.Labels["grafted"] != "", "it is unchanged"))
	})
	replica.Kill()
	genuine := pod.DeepCopy()
	pod.Spec.ServiceAccountName, pod.Spec.DeprecatedServiceAccount = "default", "" // as a tenant's imitation would have
	rig.Await(t, "an imitation to be refused", func() error {
		_, err := create()
		return rig.ExpectText(fmt.Sprint(err), "failed calling webhook")
	})
	pod = genuine
	rig.Try(create()).Must(t)
}
