package oracle

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
)

var twinCases = flag.Int("twins", 40, "how many cases the tests of exports draw")

func podOf(spec, metadata *jsontree.Node) *jsontree.Node {
	object := jsontree.Literal(`{"apiVersion":"v1","kind":"Pod","metadata":{}}`)
	object.Set("spec", spec)
	for _, key := range []string{"labels", "annotations"} {
		if metadata.Get(key).Exists() {
			object.Get("metadata").Set(key, metadata.Get(key))
		}
	}
	object.Get("metadata").Set("finalizers", jsontree.Literal(`["corp.example/hold"]`))
	return jsontree.Constant(object.JSON())
}

// samplePods starts with those that are made to meet the safeguards, and ends with one of 50 containers.
func samplePods(t *testing.T) (pods []*jsontree.Node) {
	for _, template := range readSamples(t, "export-pods.yaml") {
		pods = append(pods, podOf(template.Get("spec"), template.Get("metadata")))
	}
	specs := readSamples(t, "pods.yaml")
	for _, spec := range specs {
		pods = append(pods, podOf(spec, nil))
	}
	large := specs[1].Clone()
	first := large.Get(pod.Regular).Items()[0]
	for i := range 20 {
		first.Append("env", jsontree.Literal(fmt.Sprintf(`{"name":"SETTING_%d","value":"a value of an ordinary length"}`, i)))
	}
	for i := 2; i < 50; i++ {
		container := large.Append(pod.Regular, first)
		container.Set("name", jsontree.Text(fmt.Sprint("app-", i)))
		container.Set("image", jsontree.Text(fmt.Sprintf("quay.example/team/app-%d:1.2.3@sha256:%064d", i, i)))
	}
	large.Set("resources", jsontree.Literal(`{"limits":{"cpu":"60","memory":"60Gi"}}`))
	withBudget := podOf(large, nil)
	large.Get("resources").Remove()
	pods = append(pods, withBudget, podOf(large, nil))
	for _, sample := range pods {
		rig.Try(address{resource.Pods, plain, "valid"}.try(t, sample)).Must(t)
	}
	return pods
}

// corpusPods returns the Pods of the folder that CORPUS names, and those that its workloads would create.
func corpusPods(t *testing.T) (pods []*jsontree.Node) {
	if os.Getenv("CORPUS") == "" {
		return nil
	}
	for _, found := range rig.Try((&manifest.Reader{Warn: func(string) {}}).Objects([]string{os.Getenv("CORPUS")})).Must(t) {
		if template := pod.Template(jsontree.Literal(found.JSON).Clone()); template != nil {
			for _, key := range []string{"serviceAccountName", "serviceAccount", "priorityClassName"} { // the server does not have them
				template.At("spec", key).Remove()
			}
			pods = append(pods, podOf(template.Get("spec"), template.Get("metadata")))
		}
	}
	return pods
}

func TestTheReadyMadePoliciesDoTheSameExported(t *testing.T) {
	samples, corpus := samplePods(t), corpusPods(t)
	corpus = corpus[:min(len(corpus), *twinCases/4)] // make twins takes them all
	var all []*twins
	for _, name := range []string{"tracing", "tenant-id", "default-requests", "restricted", "mirror", "company-network"} {
		w := rig.Try(exportTwins(t, strings.Replace(readyMade(t, name), "pod-security.kubernetes.io/enforce: restricted", "tier: production", 1))).Must(t)
		w.created, w.lived = slices.Concat(samples, corpus), samples[:1]
		all = append(all, w)
	}
	sum := compare(t, all)
	t.Logf("%d policies, %d Pods of the corpus: %+v", len(all), len(corpus), sum)
	if sum.changed < len(all)*len(samples)/2 || sum.faulted > 0 { // a fault could hide a cost limit
		t.Error("too few Pods were changed, or some met a fault")
	}
}

// A sidecar must know its own image once another policy has pointed that at a mirror.
func TestASidecarAndAMirrorDoTheSameExportedTogether(t *testing.T) {
	w := rig.Try(exportTwins(t, readyMade(t, "mirror"), readyMade(t, "tracing"))).Must(t)
	w.created = samplePods(t)
	if sum := compare(t, []*twins{w}); sum.changed < len(w.created)/2 || sum.faulted > 0 {
		t.Errorf("too few Pods were changed, or some met a fault: %+v", sum)
	}
}

// The export cannot read the Pod, so it refuses all that could break a rule, and not what a server adds to every Binding.
func TestAnExportKeepsABindingFromBreakingARule(t *testing.T) {
	w := rig.Try(exportTwins(t, `{apiVersion: graft.sh/v1, kind: Policy, match: [{resources: [pods]}], rules: [
  {name: labels, require: "object.metadata.?labels.orValue({}).all(key, key != 'admin')"},
  {name: note, require: "!object.metadata.?annotations.?admin.hasValue()"}]}`)).Must(t)
	w.lived = samplePods(t)[:1]
	install(t, []*twins{w})
	for metadata, refused := range map[string]bool{
		`"labels":{"admin":"a"}`: true, `"annotations":{"admin":"a"}`: true,
		`"labels":{"topology.kubernetes.io/zone":"a"}`: false, `"annotations":{"other":"a"}`: false,
	} {
		binding := []byte(`{"apiVersion":"v1","kind":"Binding","metadata":{"name":"old-0",` + metadata + `},"target":{"name":"a"}}`)
		for _, side := range sides {
			post := dryRun(client().Post().SetHeader("Content-Type", "application/json"))
			_, err := w.at(side, w.lived[0], "old-0").send(t, post, "old-0/binding", binding)
			if (err != nil) != refused || (refused && !refusal.MatchString(err.Error())) {
				t.Errorf("%s, on the side %q: %v", metadata, side, err)
			}
		}
	}
}

func TestAnExportKeepsAPodInItsControllersSelector(t *testing.T) {
	var all []*twins
	for _, failurePolicy := range []string{"Fail", "Ignore"} {
		w := rig.Try(exportTwins(t, `{apiVersion: graft.sh/v1, kind: Policy, match: [{resources: [pods, replicasets], failurePolicy: `+
			failurePolicy+`}], rules: [{name: team, set: {metadata: {labels: {team: red}}}}, {name: tidy, remove: [metadata.labels.old]}]}`)).Must(t)
		w.prepare(t)
		all = append(all, w)
	}
	// podWith makes a controller that selects by some labels, and gives a Pod of it.
	podWith := func(at address, labels string) *jsontree.Node {
		const spec = `"spec":{"containers":[{"name":"a","image":"a"}]}`
		owner := rig.Try(address{resource.ReplicaSets, at.namespace, at.name}.create(t, jsontree.Literal(fmt.Sprintf(`{"apiVersion":"apps/v1",`+
			`"kind":"ReplicaSet","spec":{"selector":{"matchLabels":%s},"template":{"metadata":{"labels":%[1]s},%s}}}`, labels, spec)))).Must(t)
		return jsontree.Literal(fmt.Sprintf(`{"apiVersion":"v1","kind":"Pod","metadata":{"labels":%s,"ownerReferences":[{"apiVersion":"apps/v1",`+
			`"kind":"ReplicaSet","name":%q,"uid":%s,"controller":true}]},%s}`, labels, at.name, owner.object.At("metadata", "uid").JSON(), spec))
	}
	var places []address
	for _, w := range all {
		for _, side := range sides {
			at := address{resource.Pods, w.namespace(side).Name, "older"}
			rig.Try(at.create(t, podWith(at, `{"team":"blue"}`))).Must(t)
			places = append(places, at)
		}
	}
	install(t, all)
	for _, older := range places {
		expect := func(got answer, err error, want ...string) {
			t.Helper()
			if err := rig.ExpectText(fmt.Sprint(got.object.At("metadata", "labels").JSON(), err), want...); err != nil {
				t.Errorf("%s: %v", older.namespace, err)
			}
		}
		for i, c := range []struct {
			labels string
			want   []string
		}{
			{`{"team":"blue"}`, []string{`rule "team"`, "by the label team", "give the workload the rule's value"}},
			{`{"old":"a"}`, []string{`rule "tidy"`, "by the label old"}},
			{`{"team":"red"}`, []string{`{"team":"red"}`}},
			{`{"app":"a"}`, []string{`{"app":"a","team":"red"}`}},
		} {
			at := address{resource.Pods, older.namespace, fmt.Sprint("new-", i)}
			got, err := at.create(t, podWith(at, c.labels))
			expect(got, err, c.want...)
		}
		got, err := older.merge(t, `{"metadata":{"labels":{"old":"a","z":"a"}}}`)
		expect(got, err, `{"team":"blue","z":"a"}`)
		got, err = address{resource.Pods, older.namespace, "new-3"}.merge(t, `{"metadata":{"labels":{"team":"green"}}}`)
		expect(got, err, `{"app":"a","team":"red"}`)
	}
}

func readyMade(t *testing.T, name string) string {
	return rig.Read(t, "config/policies/"+name+"/policy.yaml")
}

func TestTheRecipesDoTheSameExported(t *testing.T) {
	recipe := func(name string) string { return rig.Read(t, "examples/cookbook/"+name+"/policy.yaml") }
	rig.Try(exportTwins(t, recipe("immutable-label"))).Must(t) // it is for Namespaces, which have no twins
	samples := samplePods(t)
	var all []*twins
	for _, name := range []string{"exempt-group", "extra-argument", "java-agent", "node-affinity", "proxy-first", "tuned-sidecar"} {
		w := rig.Try(exportTwins(t, recipe(name))).Must(t)
		w.created, w.lived = samples, samples[2:3]
		all = append(all, w)
	}
	sum := compare(t, all)
	t.Logf("%d recipes: %+v", len(all), sum)
	if sum.changed < 2*len(samples) {
		t.Error("too few Pods were changed")
	}
}

func TestEachFeatureDoesTheSameExported(t *testing.T) {
	rig.Long(t)
	samples := samplePods(t)
	configMap := jsontree.Constant(`{"apiVersion":"v1","kind":"ConfigMap","data":{"a":"b"},` +
		`"metadata":{"labels":{"old/a":"b"},"finalizers":["corp.example/hold"]}}`)
	var all []*twins
	for text := range strings.SplitSeq(rig.Read(t, "test/oracle/testdata/export.yaml"), "\n---\n") {
		w, err := exportTwins(t, "apiVersion: graft.sh/v1\nkind: Policy\n"+text)
		if err != nil {
			t.Errorf("%v\n%s", err, text)
			continue
		}
		if w.created, w.lived = samples, samples[:3]; strings.Contains(text, "configmaps") {
			w.created, w.lived = []*jsontree.Node{configMap}, []*jsontree.Node{configMap}
		}
		all = append(all, w)
	}
	sum := compare(t, all)
	t.Logf("%d policies: %+v", len(all), sum)
	if sum.changed < 100 || sum.refused < 30 {
		t.Error("too few requests were changed or refused")
	}
}

// TestADrawnRuleDoesTheSameExported takes the cases of [TestARuleDoesWhatItSays], and gives some a second and a third rule.
func TestADrawnRuleDoesTheSameExported(t *testing.T) {
	rig.Long(t)
	kinds := loadKinds(t)
	addCorpus(t, kinds)
	var all []*twins
	reasons, reason := map[string]int{}, regexp.MustCompile(`rule "\w+": (\w+ ){2,3}`)
	for n := range uint64(*twinCases) { //nolint:gosec // it is positive
		w, err := drawTwins(t, kinds, rand.New(rand.NewPCG(*seed+n, 0)))
		switch {
		case err == nil:
			all = append(all, w)
		case strings.Contains(err.Error(), "own CEL"):
			t.Errorf("seed %d: %v\nrules: %s", *seed+n, err, w.rules)
		default:
			_, words, _ := strings.Cut(reason.FindString(err.Error()), ": ")
			reasons[words]++
		}
	}
	sum := compareInBatches(t, all)
	t.Logf("%d of %d cases can be exported: %+v", len(all), *twinCases, sum)
	for _, words := range slices.Sorted(maps.Keys(reasons)) {
		t.Logf("%4d refused: %s...", reasons[words], words)
	}
	if *twinCases >= 40 && (len(all) < *twinCases/2 || sum.changed < len(all)/3) {
		t.Error("too few cases were exported, or had an effect")
	}
}

func drawTwins(t *testing.T, kinds []*kind, random *rand.Rand) (*twins, error) {
	if random.IntN(10) > 0 {
		kinds = kinds[:1] // of other kinds only the metadata can be exported
	}
	c := draw(t, kinds, random)
	operations, more := pick(random, []string{"", "", `,"operations":["CREATE"]`}), pick(random, []string{"", "", neutralFields})
	rules := c.drawRules(random, pick(random, []int{1, 1, 2, 3}))
	w, err := exportTwins(t, fmt.Sprintf(drawnPolicy, c.kind, operations, strings.Join(rules, ","), more))
	if w.created = []*jsontree.Node{c.written}; c.kind.Resource != "services" {
		w.lived = w.created
	}
	return w, err
}

const drawnPolicy = `{"apiVersion":"graft.sh/v1","kind":"Policy","name":"p","match":[{"resources":[%q]%s}],"rules":[%s]%s}`

// drawRules returns a case's rule, and more for the same object.
func (c *trial) drawRules(random *rand.Rand, count int) []string {
	rules := []string{c.rule.JSON()}
	for len(rules) < count {
		if c.drawRule(random) {
			c.rule.Set("name", jsontree.Text(fmt.Sprint("r", len(rules))))
			if _, err := engine.Load("p.yaml", fmt.Appendf(nil, drawnPolicy, c.kind, "", c.rule.JSON(), "")); err == nil {
				rules = append(rules, c.rule.JSON())
			}
		}
	}
	return rules
}
