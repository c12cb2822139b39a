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
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/pkg/mutate"
)

var twinCases = flag.Int("twins", 40, "how many cases the tests of exports and of shared entries draw")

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
		w := rig.Try(exportTwins(t, rig.Read(t, "config/policies/"+name+"/policy.yaml"))).Must(t)
		w.created, w.lived = slices.Concat(samples, corpus), samples[:1]
		all = append(all, w)
	}
	sum := compare(t, all)
	t.Logf("%d policies, %d Pods of the corpus: %+v", len(all), len(corpus), sum)
	if sum.changed < len(all)*len(samples)/2 {
		t.Error("too few Pods were changed")
	}
}

func TestEachFeatureDoesTheSameExported(t *testing.T) {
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
		if w.created, w.lived = samples, samples[:2]; strings.Contains(text, "configmaps") {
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
			if _, err := mutate.Load("p.yaml", fmt.Appendf(nil, drawnPolicy, c.kind, "", c.rule.JSON(), "")); err == nil {
				rules = append(rules, c.rule.JSON())
			}
		}
	}
	return rules
}
