package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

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
	mirrored := b.create(`metadata: {name: mirrored, ` + ownedBy(set) + `}, spec: {containers: [{name: a, image: reg.lan/a}]}`)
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
