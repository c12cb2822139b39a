package integration

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/rig"
)

var mutatingPolicies = []string{"tracing", "tenant-id", "default-requests", "restricted", "mirror", "company-network", "lineage"}

// use installs ready-made policies for the length of a test.
func (b *bench) use(edit *strings.Replacer, names ...string) {
	for _, name := range names {
		for _, object := range rig.Parse(b.t, strings.ReplaceAll(rig.Kustomize(b.t, "config/policies/"+name), "graft-system", b.Home)) {
			if text, ok, _ := unstructured.NestedString(object.Object, "data", "policy.yaml"); ok && edit != nil {
				object.Object["data"] = map[string]any{"policy.yaml": edit.Replace(text)}
			}
			rig.Must(b.t, b.Apply(b.t.Context(), object))
			if object.GetKind() == "ConfigMap" {
				b.t.Cleanup(func() { rig.Must(b.t, b.Objects.Delete(context.Background(), object)) })
			}
		}
	}
	b.AwaitStatus()
	b.awaitConfigurationsSeen()
}

func (b *bench) labelNamespace(labels string) {
	rig.Must(b.t, b.patch(b.object("apiVersion: v1, kind: Namespace, metadata: {name: "+b.name+"}"), "metadata: {labels: {"+labels+"}}"))
}

const everyLabel = `tier: production, company-network: "true"`

// These policies match every namespace, so they get an API server to themselves.
func TestReadyMadePolicies(t *testing.T) {
	t.Parallel()
	audit := filepath.Join(rig.TempDir(t), "audit.log")
	own := rig.StartCluster(t, cluster.Binary, "audit-log-path="+audit, "audit-policy-file="+rig.TempFile(t, "audit.yaml",
		"apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, verbs: [create], resources: [{resources: [pods]}]}]"))
	own.MustApply(t, strings.Join([]string{
		crd("helmreleases", "HelmRelease", "helm.toolkit.fluxcd.io", "Namespaced"),
		crd("workloadmonitors", "WorkloadMonitor", "cozystack.io", "Namespaced"),
		crd("applicationdefinitions", "ApplicationDefinition", "cozystack.io", "Cluster"),
		crd("redisfailovers", "RedisFailover", "databases.spotahome.com", "Namespaced"),
		crd("strangers", "Stranger", "corp.example", "Namespaced"),
	}, "\n---\n"))
	in := own.Install(t, "--exclude-namespaces", "control")
	in.Up(2)
	for name, run := range map[string]func(*testing.T, *bench){
		"the mutating ones work together": mutatingOnesWork, "the corpus is admitted": corpusIsAdmitted, "baseline": baselineWorks,
		"image-check": imageCheckWorks, "lineage-flux": fluxWorks, "lineage-cozystack": cozystackWorks, "the doctor is content": doctorIsContent,
		"tracing is mandatory only in production": tracingFailsClosedInProduction,
		"a second call is audited too":            func(t *testing.T, b *bench) { bothCallsAreAudited(t, b, audit) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, in)
			b.AwaitStatus() // the last case's policies are gone
			b.awaitConfigurationsSeen()
			run(t, b)
		})
	}
	rig.Await(t, "the audit annotations", func() error {
		log, err := os.ReadFile(audit)
		return cmp.Or(err, rig.ExpectText(string(log), `mirror/images,mirror/pull-secret`, `.graft.sh/refused-by":"image-check/allowed"`))
	})
}

func mutatingOnesWork(_ *testing.T, b *bench) {
	b.labelNamespace(everyLabel + ", pod-security.kubernetes.io/enforce: restricted")
	b.use(nil, mutatingPolicies...)
	const common = `volumeMounts: [{name: company-ca}], securityContext: {capabilities: {drop: [ALL]}}`
	const network = `{name: SSL_CERT_FILE}, {name: HTTP_PROXY}, {name: http_proxy}, {name: HTTPS_PROXY}, {name: https_proxy},
		{name: NO_PROXY}, {name: no_proxy}, {name: TENANT_ID, value: acme}`
	owner := b.create(workload("Deployment", "name: web"))
	b.expect(b.create("metadata: {"+ownedBy(owner)+"}"), ownerIs("apps", "Deployment", "web")+`, spec: {imagePullSecrets: [{name: mirror-pull}],
		initContainers: [{image: "registry.example:5000/other/registry.example/tracing-agent:1.0", env: [`+network+`], `+common+`}],
		containers: [{image: "registry.example:5000/hub/library/app:1", env: [`+network+`, {name: OTEL_EXPORTER_OTLP_ENDPOINT}],
		resources: {requests: {cpu: 50m, memory: 64Mi}}, `+common+`}]}`)
	for _, object := range []string{
		"apiVersion: v1, kind: Secret", "apiVersion: v1, kind: Service, spec: {ports: [{port: 1}]}",
		"apiVersion: v1, kind: PersistentVolumeClaim, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1}}}",
		"apiVersion: networking.k8s.io/v1, kind: Ingress, spec: {defaultBackend: {service: {name: s, port: {number: 1}}}}",
	} {
		b.expect(b.create(object+", metadata: {"+ownedBy(owner)+"}"), ownerIs("apps", "Deployment", "web"))
	}
}

func tracingFailsClosedInProduction(t *testing.T, b *bench) {
	b.use(nil, "tracing")
	for tier, want := range map[string]string{"production": "[Fail]", "test": "[Ignore]"} {
		var got []string
		for _, entry := range b.Configs()[0].Entries {
			route, _ := policy.ParseRoute(webhookconfig.Path(entry))
			if route.Silence != policy.Critical && slices.Contains(entry.Rules[0].Resources, "pods") && apiserver.Selects(entry.NamespaceSelector, labels.Set{"tier": tier}) {
				got = append(got, string(*entry.FailurePolicy))
			}
		}
		if fmt.Sprint(got) != want {
			t.Errorf("for the tier %s, the entries have the failurePolicy %s", tier, got)
		}
	}
}

// The API server mounts the token in a new sidecar, and then calls again.
func bothCallsAreAudited(t *testing.T, b *bench, audit string) {
	b.enforce("pods", `rules:
- {name: late, each: containers, when: "container.name == 'agent' && has(container.volumeMounts)", set: {workingDir: /}}
- {name: early, sidecar: {container: {name: agent, image: i}}}`)
	b.expect(b.create(""), "spec: {initContainers: [{workingDir: /}]}")
	for _, rule := range []string{"early", "late"} {
		annotation := regexp.MustCompile(`graft\.sh/changed-by-\w+":"` + b.name + "/" + rule + `"`)
		rig.Await(t, "the audit annotation", func() error {
			log, err := os.ReadFile(audit)
			return cmp.Or(err, rig.Expect(annotation.Match(log), "none names the rule %s", rule))
		})
	}
}

func baselineWorks(t *testing.T, b *bench) {
	b.use(nil, "baseline")
	_, err := b.try(`spec: {containers: [{name: app, image: app, imagePullPolicy: Never, securityContext: {privileged: true}}]}`)
	expectError(t, err, "request cpu and memory", "pin the image", "must not be Never", "must not be privileged")
	rig.Must(t, b.debug(b.create(`spec: {containers: [{name: app, image: "app:1", resources: {limits: {cpu: 1, memory: 1Mi}}}]}`), "debugger"))
}

func imageCheckWorks(t *testing.T, b *bench) {
	old := b.create(`spec: {containers: [{name: a, image: evil}]}`)
	b.MustApply(t, tokenSecret(b.Install, "image-check", "true"))
	b.use(strings.NewReplacer("    url: https://scanner.corp.example/v1/check\n", scanner(t)), "image-check")
	b.create("")
	_, err := b.try(`spec: {containers: [{name: a, image: evil}]}`)
	expectError(t, err, "evil: known bad")
	rig.Must(t, b.patch(old, "metadata: {labels: {a: b}}"))
}

// releases makes a HelmRelease that is installed by another, and a ReplicaSet
// whose Deployment the inner one installs.
func releases(b *bench, innerLabels string) *unstructured.Unstructured {
	const release, hop = "apiVersion: helm.toolkit.fluxcd.io/v1, kind: HelmRelease, ", "helm.toolkit.fluxcd.io/name: "
	b.create(release + "metadata: {name: outer, labels: {" + hop + "outer}}")
	b.create(release + "metadata: {name: inner, labels: {" + innerLabels + hop + "outer}}")
	return b.create(workload("ReplicaSet", ownedBy(b.create(workload("Deployment", "labels: {"+hop+"inner}")))))
}

func fluxWorks(_ *testing.T, b *bench) {
	b.use(nil, "lineage-flux")
	b.expect(b.create("metadata: {"+ownedBy(releases(b, ""))+"}"), ownerIs("helm.toolkit.fluxcd.io", "HelmRelease", "outer"))
}

func cozystackWorks(t *testing.T, b *bench) {
	const application = "apps.cozystack.io/application.group: apps.cozystack.io, apps.cozystack.io/application.kind: Redis, apps.cozystack.io/application.name: ner, "
	const hop, service = "labels: {helm.toolkit.fluxcd.io/name: inner}", "apiVersion: v1, kind: Service, spec: {ports: [{port: 1}]}, "
	labelled := func(isTenants bool) string {
		return fmt.Sprintf(`labels: {%sinternal.cozystack.io/managed-by-cozystack: "true", internal.cozystack.io/tenantresource: "%t"}`, application, isTenants)
	}
	unknown := newBench(t, b.Install)
	unknown.labelNamespace("scheduler.cozystack.io/scheduling-class: unknown")
	b.labelNamespace("scheduler.cozystack.io/scheduling-class: fast")
	b.MustApply(t, `{apiVersion: cozystack.io/v1, kind: ApplicationDefinition, metadata: {name: redis},
		spec: {application: {kind: Redis}, services: {include: [{resourceNames: ["rfs-{{ .name }}"]}]}}}`)
	b.use(nil, "lineage-cozystack")
	pod := "metadata: {" + ownedBy(releases(b, application)) + "}"
	b.expect(b.create(pod), "metadata: {"+labelled(false)+"}, spec: {schedulerName: default-scheduler}")
	b.expect(b.create("apiVersion: cozystack.io/v1, kind: WorkloadMonitor, metadata: {"+hop+"}"), "metadata: {"+labelled(false)+"}")
	failover := b.create("apiVersion: databases.spotahome.com/v1, kind: RedisFailover, metadata: {" + hop + "}")
	b.expect(b.create(service+"metadata: {name: rfs-ner, "+ownedBy(failover)+"}"), "metadata: {"+labelled(true)+"}")

	// Graft may not read this kind. The walk ends there, and a chart's label stays.
	stranger := b.create("apiVersion: corp.example/v1, kind: Stranger, metadata: {" + hop + "}")
	b.expect(b.create(service+"metadata: {labels: {apps.cozystack.io/application.name: own}, "+ownedBy(stranger)+"}"),
		"metadata: {labels: {apps.cozystack.io/application.name: own, apps.cozystack.io/application.kind: null}}")
	for _, impostor := range []string{
		workload("Deployment", "labels: {"+application+"}"),
		"apiVersion: helm.toolkit.fluxcd.io/v1, kind: HelmRelease, metadata: {labels: {apps.cozystack.io/application.name: partial}}",
	} {
		b.expect(b.create("metadata: {"+ownedBy(b.create(impostor))+"}"), "metadata: {labels: null}")
	}

	b.MustApply(t, crd("schedulingclasses", "SchedulingClass", "cozystack.io", "Cluster")+
		"\n---\n{apiVersion: cozystack.io/v1, kind: SchedulingClass, metadata: {name: fast}}")
	rig.Await(t, "the scheduling class", func() error {
		return rig.ExpectText(fmt.Sprint(b.create(pod).Object), "schedulerName:cozystack-scheduler", "scheduling-class:fast")
	})
	b.expect(unknown.create(""), "metadata: {labels: null}, spec: {schedulerName: default-scheduler}")
}

func doctorIsContent(t *testing.T, b *bench) {
	var all []string
	for _, folder := range rig.Try(os.ReadDir(rig.Path(t, "config/policies"))).Must(t) {
		all = append(all, folder.Name())
	}
	b.labelNamespace(everyLabel)
	b.EnsureNamespace(t, "openshift-dns", map[string]string{"tier": "production"})
	b.use(nil, all...)
	rig.Must(t, rig.ExpectText(rig.Try(b.Graft(t, "doctor")).Must(t), "Errors: 0. Warnings: 0."))
}

// CORPUS names a folder of manifests from elsewhere.
func corpusIsAdmitted(t *testing.T, b *bench) {
	if os.Getenv("CORPUS") == "" {
		t.Skip("this needs CORPUS")
	}
	b.labelNamespace(everyLabel + ", level: restricted")
	b.EnsureNamespace(t, "control", nil)
	// With its own label, Pod Security would refuse much of the corpus. Baseline would refuse the tag latest.
	b.MustApply(t, tokenSecret(b.Install, "image-check", "true"))
	b.use(strings.NewReplacer("pod-security.kubernetes.io/enforce", "level", "name: baseline\n", "name: baseline\nmode: Warn\n",
		"    url: https://scanner.corp.example/v1/check\n", scanner(t)),
		append(mutatingPolicies, "baseline", "image-check", "lineage-cozystack")...)
	admit := func(namespace, pod string) (string, error) {
		object := &unstructured.Unstructured{}
		rig.Must(t, object.UnmarshalJSON([]byte(pod)))
		object.SetNamespace(namespace)
		if account, _, _ := unstructured.NestedString(object.Object, "spec", "serviceAccountName"); account != "" {
			_ = b.Objects.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: account}}) // it may exist
		}
		err := b.Objects.Create(t.Context(), object, client.DryRunAll)
		return strings.TrimSpace(string(rig.Try(object.MarshalJSON()).Must(t))), err
	}
	essence := func(pod string) *jsontree.Node {
		tree := withoutToken(jsontree.Literal(pod))
		for _, key := range []string{"namespace", "uid", "creationTimestamp", "managedFields"} {
			tree.At("metadata", key).Remove()
		}
		return tree
	}

	var pods []string
	all := corpusPods(t, b.name)
	for _, pod := range all {
		if _, err := admit("control", pod); err == nil {
			pods = append(pods, pod)
		}
	}
	previewed := previewAll(b, pods)
	for i, pod := range pods {
		admitted, err := admit(b.name, pod)
		if err != nil {
			t.Errorf("%v\n%s", err, pod)
			continue
		}
		if again := rig.Try(admit(b.name, admitted)).Must(t); !jsontree.Equal(essence(again), essence(admitted)) {
			t.Errorf("a second pass turned\n%s\ninto\n%s", admitted, again)
		}
		// The server adds its defaults to what the preview gave.
		if offline := rig.Try(admit("control", string(previewed[i]))).Must(t); !jsontree.Equal(essence(offline), essence(admitted)) {
			t.Errorf("the preview gave\n%s\nand the cluster\n%s", essence(offline).JSON(), essence(admitted).JSON())
		}
	}
	if t.Logf("%d Pods and templates, of which the server admits %d without Graft", len(all), len(pods)); len(pods) == 0 {
		t.Error("nothing was compared")
	}
}

func corpusPods(t *testing.T, namespace string) (pods []string) {
	for _, object := range rig.Try((&manifest.Reader{Warn: func(string) {}}).Objects([]string{os.Getenv("CORPUS")})).Must(t) {
		found := jsontree.Literal(object.JSON)
		if created := pod.CreatedBy(found, namespace); created != nil {
			found = created.Written
		} else if object.Kind.Kind != "Pod" {
			continue
		}
		found.Ensure("metadata").Set("namespace", jsontree.Text(namespace))
		found.Get("metadata").Set("name", jsontree.Text(fmt.Sprint("pod-", len(pods))))
		pods = append(pods, found.JSON())
	}
	return pods
}

func previewAll(b *bench, pods []string) []json.RawMessage {
	namespace := b.object("apiVersion: v1, kind: Namespace, metadata: {name: " + b.name + ", labels: {tenant: acme, pod-security.kubernetes.io/enforce: restricted, " + everyLabel + "}}")
	args := []string{"preview", "-o", "json", rig.TempFile(b.t, "pods.json", strings.Join(pods, "\n")+string(rig.Try(namespace.MarshalJSON()).Must(b.t)))}
	for _, name := range mutatingPolicies {
		args = append(args, "-p", "config/policies/"+name)
	}
	var list struct{ Items []json.RawMessage }
	rig.Must(b.t, json.Unmarshal([]byte(rig.Try(rig.Run(b.t, b.Binary, args...)).Must(b.t)), &list))
	return list.Items
}
