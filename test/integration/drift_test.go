package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	openreports "github.com/openreports/reports-api/apis/openreports.io/v1alpha1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"graft.sh/graft/internal/cli/drift"
	"graft.sh/graft/internal/cli/scan"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/serve/caches"
)

const driftRules = `rules:
- {name: owner, lineage: {}}
- {name: label, set: {metadata: {labels: {audited: "yes"}}}}
- {name: mirror, when: "true", images: {docker.io: reg.lan}}
- {name: named, require: "object.metadata.name != 'outlaw'"}`

func TestDriftIsListedAndOnlyMetadataIsFixed(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	deployment := b.create(workload("Deployment", "name: web"))
	set := b.create(workload("ReplicaSet", ownedBy(deployment)))
	stale := b.create("metadata: {name: stale, " + ownedBy(set) + "}")
	mirrored := b.create(`metadata: {name: mirrored, ` + ownedBy(set) + `}, spec: {containers: [{name: a, image: reg.lan/library/i}]}`)
	b.create("apiVersion: v1, kind: Secret, metadata: {name: outlaw}, stringData: {password: hunter2}")
	for i := range 5 {
		b.create(fmt.Sprint("apiVersion: v1, kind: Secret, metadata: {name: s", i, "}"))
	}
	b.enforce("pods, secrets, deployments", driftRules)
	b.create("metadata: {name: recent}")

	scan := func(args ...string) (map[string]string, drift.Report) {
		out, err := b.CLI(append([]string{"drift", "--in", b.name, "--page-size", "2", "-o", "json"}, args...)...)
		expectError(t, err, "exit status 1", "secrets: 2 of 6")
		var report drift.Report
		rig.Must(t, json.Unmarshal([]byte(out), &report))
		needs := map[string]string{}
		for _, f := range report.Findings {
			needs[f.Name] = fmt.Sprint(f.Need, map[bool]string{true: " fixed"}[f.Fixed], f.NotFixed)
		}
		return needs, report
	}
	left := map[string]string{"stale": "restart", "web": "update", "outlaw": "refused"}
	expect := func(got map[string]string, metadata string) {
		t.Helper()
		want := maps.Clone(left)
		for _, name := range []string{"mirrored", "s0", "s1", "s2", "s3", "s4"} {
			if metadata != "" {
				want[name] = metadata
			}
		}
		if !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	needs, report := scan()
	expect(needs, "metadata")
	if want := []drift.Workload{{Kind: "Deployment", Namespace: b.name, Name: "web"}}; !slices.Equal(report.Restart, want) {
		t.Errorf("to restart: %v, want %v", report.Restart, want)
	}
	needs, _ = scan("--fix")
	expect(needs, "metadata fixed")
	needs, _ = scan()
	expect(needs, "")

	rig.Must(t, b.Objects.Get(t.Context(), client.ObjectKeyFromObject(mirrored), mirrored))
	b.expect(mirrored, ownerIs("apps", "Deployment", "web"))
	for _, untouched := range []client.Object{stale, deployment} {
		version := untouched.GetResourceVersion()
		if rig.Must(t, b.Objects.Get(t.Context(), client.ObjectKeyFromObject(untouched), untouched)); untouched.GetResourceVersion() != version {
			t.Errorf("%s was written", untouched.GetName())
		}
	}
}

func TestAFixLeavesAConcurrentEditAlone(t *testing.T) {
	b := newBench(t, install(t))
	secret := b.create("apiVersion: v1, kind: Secret")
	httpClient := rig.Try(rest.HTTPClientFor(b.Config)).Must(t)
	scanner := &drift.Scanner{Scanner: scan.Scanner{
		Objects: rig.Try(dynamic.NewForConfig(b.Config)).Must(t), Cluster: rig.Try(caches.New(b.Config, httpClient, b.Home, 1<<30)).Must(t),
		Policies: rig.Try(engine.Load("p", []byte(b.policy("secrets, pods", driftRules)))).Must(t), Namespace: b.name, Progress: func(string) {},
	}}
	report := rig.Try(scanner.Scan(t.Context())).Must(t)
	rig.Must(t, b.patch(secret, `metadata: {labels: {edited: meanwhile}}`))
	rig.Must(t, scanner.Fix(t.Context(), report, 100))
	rig.Must(t, rig.ExpectText(report.Text(true), "someone changed it meanwhile", "0 fixed"))

	// No replica is running, so a second try changes nothing, and must say so.
	report = rig.Try(scanner.Scan(t.Context())).Must(t)
	rig.Must(t, scanner.Fix(t.Context(), report, 100))
	rig.Must(t, rig.ExpectText(report.Text(true), "admission left it as it was"))
}

func TestDriftJudgesOnlyWhatItCanKnowAndFixesOnlyWhatIsHarmless(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	b.create("metadata: {name: scheduled}, spec: {nodeName: node}")
	b.create("metadata: {name: selected, labels: {a: b}, " + ownedBy(b.create(workload("ReplicaSet", ""))) + "}")
	negating := b.create(`apiVersion: apps/v1, kind: ReplicaSet, spec: {selector: {matchExpressions: [{key: a, operator: DoesNotExist}]},
		template: {spec: {containers: [{name: app, image: app}]}}}`)
	b.create("metadata: {name: negated, labels: {c: d}, " + ownedBy(negating) + "}")
	b.create("metadata: {name: held, finalizers: [corp.io/hold]}")
	for name, rest := range map[string]string{
		"a-faulty":  `rules: [{name: r, when: "object.metadata.name == 'held'", set: {metadata: {labels: {x: "${object.nothing}"}}}}]`,
		"b-waiting": "lookups: [absents.example.com]\nrules: [{name: r, require: 'true'}]",
	} {
		rig.Must(t, b.PutPolicy(t.Context(), name, strings.Replace(b.policy("pods", rest), b.name, name, 1)))
	}
	rig.Must(t, b.PutPolicy(t.Context(), b.name, b.policy("pods", `rules:
- {name: relabel, when: "has(object.metadata.labels)", set: {metadata: {labels: {a: other}}}}
- {name: release, remove: [metadata.finalizers]}
- {name: author, when: "!has(object.metadata.labels)", set: {metadata: {annotations: {by: "${request.userInfo.username}"}}}}
- {name: unplaced, when: "request.operation == 'CREATE'", require: "!has(object.spec.nodeName)"}`)))
	b.AwaitClosed(b.name)
	b.AwaitClosed("a-faulty")
	b.awaitConfigurationsSeen()

	out, err := b.CLI("drift", "--in", b.name, "--fix", "-o", "json")
	expectError(t, err, "exit status 1")
	var report drift.Report
	rig.Must(t, json.Unmarshal([]byte(out), &report))
	var got []string
	for _, f := range report.Findings {
		got = append(got, strings.TrimSpace(fmt.Sprintln(f.Name, f.Need, f.Fixed, f.NotFixed)))
	}
	want := []string{"held unknown false", "held update false", "negated refused false", "selected refused false"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	rig.Must(t, rig.ExpectText(out, "its ReplicaSet selects by the label a"))
	rig.Must(t, rig.ExpectText(fmt.Sprint(report.NotChecked), `policy "b-waiting"`))

	for namespace, want := range map[string]string{"misspelt": "there is no namespace", "kube-system": "is excluded"} {
		_, err = b.CLI("drift", "--in", namespace)
		expectError(t, err, "exit status 2", want)
	}
}

// restartable makes a Deployment with one Pod, as its controllers would, and returns a way to replace the Pod.
func restartable(b *bench) (restart func()) {
	set := b.create(workload("ReplicaSet", ownedBy(b.create(workload("Deployment", "name: web")))))
	template, _, _ := unstructured.NestedMap(set.Object, "spec", "template")
	manifest := fmt.Sprintf("metadata: {labels: {a: b}, %s}, spec: %s", ownedBy(set), rig.Try(json.Marshal(template["spec"])).Must(b.t))
	pod := b.create(manifest)
	return func() {
		rig.Must(b.t, b.Objects.Delete(b.t.Context(), pod))
		pod = b.create(manifest)
	}
}

func TestDriftFindsWhatANewPodWouldLackAndNothingOfOthers(t *testing.T) {
	b, other := newBench(t, install(t)), cluster.Install(t)
	b.Up(1)
	other.Up(1)
	enforce := func(in *rig.Install, rules string) {
		rig.Must(t, in.PutPolicy(t.Context(), b.name, b.policy("pods", "rules: ["+rules+"]")))
		in.AwaitStatus()
		b.awaitConfigurationsSeen()
	}
	const ours = `{name: agent, sidecar: {container: {name: agent, image: "agent:%d"}}},
		{name: level, each: containers, default: {env: [{name: LEVEL, value: %s}], resources: {requests: {cpu: 0.5, memory: 1024Mi}}}}`
	const theirs = `{name: mesh, sidecar: {container: {name: mesh, image: "mesh:%d"}}}`
	limits := b.create("apiVersion: v1, kind: LimitRange, spec: {limits: [{type: Container, defaultRequest: {cpu: 10m}}]}")
	enforce(b.Install, fmt.Sprintf(ours, 1, "low"))
	enforce(other, fmt.Sprintf(theirs, 1))
	restart := restartable(b)
	expectClean := func() {
		t.Helper()
		rig.Must(t, rig.ExpectText(rig.Try(b.CLI("drift", "--in", b.name)).Must(t), " 0 drifted"))
	}
	expectClean()
	enforce(other, fmt.Sprintf(theirs, 2))
	rig.Must(t, b.patch(limits, "spec: {limits: [{type: Container, defaultRequest: {cpu: 20m}}]}"))
	expectClean()

	for _, c := range []struct {
		want   string
		change func()
	}{
		{"/agent", func() { enforce(b.Install, fmt.Sprintf(ours, 2, "low")) }},
		{"spec.containers[a].env[LEVEL].value", func() { enforce(b.Install, fmt.Sprintf(ours, 2, "high")) }},
		{"a new Pod would differ", func() {
			b.DeleteConfigMap(b.name)
			b.AwaitStatus()
			b.awaitConfigurationsSeen()
		}},
	} {
		c.change()
		out, err := b.CLI("drift", "--in", b.name)
		expectError(t, err, "exit status 1")
		rig.Must(t, rig.ExpectText(out, "restart", c.want))
		if names, _ := b.CLI("drift", "--in", b.name, "-o", "name"); names != "deployment.apps/web\n" {
			t.Errorf("the names are %q", names)
		}
		restart()
		expectClean()
	}
}

func TestDriftJudgesWorkloadsWithNoPodsAndReportsEachRule(t *testing.T) {
	b := newBench(t, install(t))
	module := strings.TrimSpace(rig.Try(rig.Run(t, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/openreports/reports-api")).Must(t))
	b.MustApply(t, string(rig.Try(os.ReadFile(module+"/config/crd/openreports.io_reports.yaml")).Must(t)))
	b.labelNamespace("legacy: yes-please")
	b.create(workload("Deployment", "name: idle"))
	b.create(`apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly},
		spec: {schedule: "@daily", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}}`)
	policy := rig.TempFile(t, "policy.yaml", b.policy("pods", `exempt: [{rules: [spared], namespaceSelector: {matchLabels: {legacy: yes-please}}, reason: old}]
rules:
- {name: owned, require: "has(object.metadata.annotations)", message: name an owner}
- {name: advice, require: "false", action: Warn, message: take care}
- {name: spared, require: "false"}
- {name: fine, require: "true"}`))
	out, err := b.CLI("drift", "--in", b.name, "-p", policy)
	expectError(t, err, "exit status 1")
	rig.Must(t, rig.ExpectText(out, "deployments.apps/idle", "cronjobs.batch/nightly", "its Pods would be refused", "2 scanned"))

	out, _ = b.CLI("drift", "--in", b.name, "-p", policy, "-o", "report")
	rig.Await(t, "the real CRD to take the report", func() error {
		return b.Objects.Create(t.Context(), rig.Parse(t, out)[0], client.FieldValidation("Strict"))
	})
	var report openreports.Report
	rig.Must(t, yaml.UnmarshalStrict([]byte(out), &report))
	if want := (openreports.ReportSummary{Pass: 2, Fail: 2, Warn: 2, Skip: 2}); report.Summary != want {
		t.Errorf("the summary is %+v, want %+v", report.Summary, want)
	}
	rig.Must(t, rig.ExpectText(out, "exempt: old", "take care", "name an owner"))
}

func TestDriftNamesAnObjectThatIsTooDeepToRead(t *testing.T) {
	b := newBench(t, install(t))
	group := b.name + ".example.com"
	b.MustApply(t, crd("wells", "Well", group, "Namespaced"))
	b.MustApply(t, fmt.Sprintf(`{apiVersion: %s/v1, kind: Well, metadata: {namespace: %s, name: deep}, spec: {a: %s}}`,
		group, b.name, strings.Repeat("[", 600)+strings.Repeat("]", 600)))
	policy := rig.TempFile(t, "p.yaml", b.policy("wells."+group, `rules: [{name: r, require: "true"}]`))
	rig.Await(t, "the finding", func() error {
		out, err := b.CLI("drift", "--in", b.name, "-p", policy)
		return rig.ExpectText(fmt.Sprint(out, err), "/deep  unknown", "exit status 1")
	})
}
