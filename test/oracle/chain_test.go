package oracle

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/cli/preview"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
)

var setCount = flag.Int("sets", 60, "how many sets of policies are previewed, and run by a replica")

// setsAtOnce are in force together, each for a namespace of its own.
const setsAtOnce = 100

// A policySet is some policies for one namespace, and an object to create there.
type policySet struct {
	seed      uint64
	at        address
	written   *jsontree.Node
	documents []string
	policies  []*engine.Policy
}

// TestPreviewGivesWhatTheServerStores draws sets of policies that build on each other, and puts them in force in a
// real replica. A failure names its seed, and "-seed N -sets 1" repeats it.
func TestPreviewGivesWhatTheServerStores(t *testing.T) {
	site := *cluster
	site.Binary = rig.Build(t, "./cmd/graft", "testclock")
	in := site.Install(t)
	in.Up(1)
	kinds := loadKinds(t)
	addCorpus(t, kinds)
	namespaces := make([]string, min(*setCount, setsAtOnce))
	for i := range namespaces {
		namespaces[i] = newNamespace(t)
	}
	outcomes := map[string]int{}
	for first := 0; first < *setCount; first += setsAtOnce {
		var sets []*policySet
		for i, namespace := range namespaces[:min(setsAtOnce, *setCount-first)] {
			sets = append(sets, drawSet(t, kinds, *seed+uint64(first+i), namespace))
		}
		putInForce(t, in, sets)
		for _, s := range sets {
			outcome, err := s.compare(t)
			if outcomes[outcome]++; err != nil {
				t.Errorf("seed %d: %s\npolicies: %.4000s\nobject: %.1500s", s.seed, err, strings.Join(s.documents, "\n"), s.written.JSON())
			}
		}
	}
	t.Logf("%d sets: %v", *setCount, outcomes)
	if *setCount >= 50 && (outcomes[bySeveral] < *setCount/4 || outcomes[byRefusal] == 0) {
		t.Error("too few objects were changed by several policies, or refused")
	}
}

func drawSet(t *testing.T, kinds []*kind, seed uint64, namespace string) *policySet {
	random := rand.New(rand.NewPCG(seed, 0))
	c := draw(t, kinds, random)
	s := &policySet{seed: seed, at: address{c.kind.Name, namespace, "a"}, written: c.written}
	stock := readSamples(t, "chain.yaml")
	for count := 2 + random.IntN(3); len(s.policies) < count; {
		rule := pick(random, stock).Clone()
		if rule.Set("name", jsontree.Text("r")); random.IntN(2) == 0 {
			if !c.drawRule(random) {
				continue
			}
			rule = c.rule
		}
		document := fmt.Sprintf(`{apiVersion: graft.sh/v1, kind: Policy, name: %s-%d, mode: %s, rules: [%s], match: [{resources: [%s],
			namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}, timeoutSeconds: 30, %[6]s}]}`,
			namespace, len(s.policies), pick(random, append(slices.Repeat([]string{"Enforce"}, 9), "Warn")), rule.JSON(), c.kind,
			pick(random, []string{
				"", "", "", "", "failurePolicy: Ignore", "operations: [CREATE]", "objectSelector: {matchLabels: {team: red}}",
				"objectSelector: {matchExpressions: [{key: team, operator: DoesNotExist}]}",
			}))
		text := rig.Try(yaml.YAMLToJSON([]byte(document))).Must(t)
		if loaded, err := engine.Load("p.yaml", text); err == nil && loaded[0].Defects == nil {
			s.documents, s.policies = append(s.documents, string(text)), append(s.policies, loaded[0])
		}
	}
	// Preview does not imitate the token's volume, so rules about volumes are compared without one.
	if c.kind.Name == resource.Pods && strings.Contains(strings.Join(s.documents, ""), "volume") {
		s.written.Get("spec").Set("automountServiceAccountToken", jsontree.Literal("false"))
	}
	return s
}

// putInForce replaces the policies. A last one, which needs new entries in both phases, shows when the API server has those.
func putInForce(t *testing.T, in *rig.Install, sets []*policySet) {
	witness := fmt.Sprintf(`{"witness":"%d"}`, sets[0].seed)
	documents := []string{`{apiVersion: graft.sh/v1, kind: Policy, name: witness, match: [{resources: [configmaps], objectSelector: {matchLabels: ` +
		witness + `}}], rules: [{name: a, set: {data: {a: b}}}, {name: b, require: "!has(object.data)"}]}`}
	for _, s := range sets {
		documents = append(documents, s.documents...)
	}
	rig.Must(t, in.PutPolicy(t.Context(), "sets", strings.Join(documents, "\n---\n")))
	in.AwaitStatus()
	probe := jsontree.Literal(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"labels":` + witness + `}}`)
	rig.Await(t, "the policies", func() error {
		_, err := address{resource.ConfigMaps, in.Workloads, "a"}.try(t, probe)
		return rig.ExpectText(fmt.Sprint(err), "this must hold")
	})
}

const bySeveral, byRefusal = "changed by several policies", "refused"

// compare has the server create what preview gave, where no policy applies. That adds what preview does not imitate.
func (s *policySet) compare(t *testing.T) (outcome string, _ error) {
	kind := schema.FromAPIVersionAndKind(s.written.Get("apiVersion").Str(), s.written.Get("kind").Str())
	object := manifest.Object{Kind: kind, Name: s.at.name, JSON: string(s.at.named(s.written))}
	options := preview.Options{Policies: s.policies, Namespace: s.at.namespace}
	item := rig.Try(preview.NewWorld(options, nil).Admit(t.Context(), options, preview.Request{Object: &object})).Must(t)
	stored, err := s.at.try(t, s.written)
	shown := jsontree.Literal(item.After)
	shown.At("metadata", "namespace").Remove()
	control, errControl := address{s.at.of, plain, s.at.name}.try(t, shown)
	switch {
	case err != nil && errControl != nil && !strings.Contains(err.Error(), "admission webhook"):
		return "invalid", nil
	case item.Refusals != nil:
		return byRefusal, rig.ExpectText(fmt.Sprint(err), item.Refusals[0])
	case err != nil || errControl != nil:
		return "", fmt.Errorf("the server answers %.500v, and to what preview gave %.500v", fmt.Sprint(err), fmt.Sprint(errControl))
	}
	outcome = []string{"unchanged", "changed by one policy", bySeveral}[min(len(item.ChangedBy), 2)]
	// The server gives the control its default tolerations, though rules took them away for good.
	for _, toleration := range slices.Clone(control.object.At("spec", "tolerations").Items()) {
		key := toleration.Get("key").Str()
		if slices.Contains(apiserver.DefaultTaints(), key) && !strings.Contains(item.Stored, key) {
			toleration.Remove()
		}
	}
	got, want := s.essence(stored.object), s.essence(control.object)
	return outcome, rig.Expect(got == want, "the server stored\n%.400s\nand preview gave\n%.400s", fromDifference(got, want), fromDifference(want, got))
}

var drawnByTheServer = regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f-]{27}|\d{4}-\d\d-\d\dT[\d:]{8}Z`)

// essence leaves out what differs between two creations of one object.
func (s *policySet) essence(object *jsontree.Node) string {
	var dropToken func(*jsontree.Node)
	dropToken = func(n *jsontree.Node) {
		for _, kid := range slices.Clone(n.Children()) {
			if dropToken(kid); strings.HasPrefix(kid.Get("name").Str(), "kube-api-access-") {
				// Its place in the list depends on whether the server added it before the rules ran.
				n.Parent().Set("token", jsontree.Literal("true"))
				kid.Remove()
			}
		}
	}
	dropToken(object)
	object.At("metadata", "managedFields").Remove()
	object.At("metadata", "namespace").Remove()
	return drawnByTheServer.ReplaceAllString(object.JSON(), "*")
}

// fromDifference returns a text from a little before the place where another differs.
func fromDifference(text, other string) string {
	at := 0
	for at < min(len(text), len(other)) && text[at] == other[at] {
		at++
	}
	return text[max(0, at-120):]
}
