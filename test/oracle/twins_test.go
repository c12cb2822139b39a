package oracle

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/cli/export"
	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
)

// Twins are some policies in three namespaces. In one a webhook runs them. In the next they are exported, and in
// the last the admission code of the newest Kubernetes runs that export.
type twins struct {
	policies            []*engine.Policy
	id, rules, exported string
	// created are only created, as dry runs. Each of lived is also updated and deleted.
	created, lived []*jsontree.Node
}

const hooked, exported, newest = "hook", "twin", "next"

var sides = [...]string{hooked, exported, newest}

// add loads a policy, which then matches only the twins' namespaces.
func (w *twins) add(t *testing.T, text string) manifest.Source {
	document := jsontree.Literal(string(rig.Try(yaml.YAMLToJSON([]byte(text))).Must(t)))
	document.Set("name", jsontree.Text(fmt.Sprint("p", w.id, len(w.policies))))
	for _, match := range document.Get("match").Items() {
		match.Ensure("namespaceSelector", "matchLabels").Set("twins", jsontree.Text(w.id))
	}
	source := manifest.Source{File: "p.yaml", Text: []byte(document.JSON())}
	source.Policy = rig.Try(engine.Load(source.File, source.Text)).Must(t)[0]
	w.policies, w.rules = append(w.policies, source.Policy), strings.Replace(w.rules+document.Get("rules").JSON(), "}][{", "},{", 1)
	return source
}

// exportTwins returns an error if the policies cannot be exported.
func exportTwins(t *testing.T, texts ...string) (w *twins, err error) {
	w = &twins{id: rand.String(8)}
	var sources []manifest.Source
	for _, text := range texts {
		sources = append(sources, w.add(t, text))
	}
	// As in any real export, a prefix makes a matchCondition.
	exclude := resource.Exclusions{hooked + "-" + w.id, "openshift-*"}
	w.exported, err = export.Manifests(sources, export.Options{Version: "v1", Exclude: exclude, SkipCopies: true})
	return w, err
}

func (w *twins) at(side string, object *jsontree.Node, name string) address {
	return address{resourceOf(object), side + "-" + w.id, name}
}

// namespace is one of the three, as its policies see it.
func (w *twins) namespace(side string) *corev1.Namespace {
	name := side + "-" + w.id
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
		corev1.LabelMetadataName: name, "side": side, "twins": w.id, "tier": "production", "tenant": "acme", "company-network": "true",
	}}}
}

// prepare makes the namespaces, and the objects that are older than the policy.
func (w *twins) prepare(t *testing.T) {
	for _, side := range sides {
		namespace := w.namespace(side)
		if side == newest {
			delete(namespace.Labels, "twins") // or the real server would run the export there too
		}
		cluster.EnsureNamespace(t, namespace.Name, namespace.Labels)
		cluster.MustApply(t, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner, namespace: "+namespace.Name+"}}")
		for i, object := range w.lived {
			_, _ = w.at(side, object, fmt.Sprint("old-", i)).create(t, object) // an invalid one has no life
		}
	}
}

func (c liveCluster) Controller(ctx context.Context, of lineage.Reference, _ bool) (string, error) {
	return c.Get(ctx, resource.Selection{Resource: of.Resource}, of.Namespace, of.Name)
}

// chains is a webhook that has a chain for each namespace. A fault is an HTTP error.
type chains map[string]admit.Chain

func (all chains) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a short one does not parse
	request, err := engine.ParseReview(string(body))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	phase, run := admit.Phase(path.Base(r.URL.Path)), all[request.Namespace].Validate
	if phase == admit.Mutating {
		run = all[request.Namespace].Mutate
	}
	result := run(r.Context(), request)
	if answer := result.Answer(phase, request); answer.IsFault {
		http.Error(w, answer.Denial, http.StatusInternalServerError)
	} else {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(answer.AppendReview(nil))
	}
}

// register returns the two configurations that send the requests of one side to a handler, whose paths are the phases.
func register(t *testing.T, side string, handler http.Handler, mutatingEntries int) string {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	bundle := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	configuration := func(kind string, phase admit.Phase, count int, more string) string {
		text := fmt.Sprintf("apiVersion: admissionregistration.k8s.io/v1\nkind: %s\nmetadata: {name: %s}\nwebhooks:", kind, side)
		for i := range count {
			text += fmt.Sprintf(`
- {name: n%d.graft.sh, clientConfig: {url: "%s/%s", caBundle: %q}, namespaceSelector: {matchLabels: {side: %s}},
   rules: [{apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"], operations: [CREATE, UPDATE, DELETE], scope: Namespaced}],
   timeoutSeconds: 30, sideEffects: None, admissionReviewVersions: [v1]%s}`, i, server.URL, phase, bundle, side, more)
		}
		return text
	}
	return configuration("MutatingWebhookConfiguration", admit.Mutating, mutatingEntries, ", reinvocationPolicy: IfNeeded") + "\n---\n" +
		configuration("ValidatingWebhookConfiguration", admit.Validating, 1, "")
}

// sentinel refuses an object only once its mutation and its validation are both in force.
const sentinel = `{apiVersion: graft.sh/v1, kind: Policy, match: [{resources: [configmaps], operations: [CREATE]}],
  rules: [{name: a, default: {metadata: {labels: {a: b}}}}, {name: b, require: "!has(object.metadata.labels)"}]}`

// install puts all the policies in force, in all three ways, until the test ends.
func install(t *testing.T, all []*twins) {
	last := rig.Try(exportTwins(t, sentinel)).Must(t)
	webhook, exports, namespaces := chains{}, []string{}, []runtime.Object{}
	for _, w := range append(slices.Clip(all), last) {
		w.prepare(t)
		webhook[hooked+"-"+w.id] = admit.Chain{Set: admit.NewSet(w.policies...), Cluster: liveCluster{}}
		exports, namespaces = append(exports, w.exported), append(namespaces, w.namespace(newest))
	}
	v1 := strings.Join(exports, "---\n")
	manifests := []string{
		// A test of the command shows that the two versions differ in nothing else.
		strings.ReplaceAll(v1, "k8s.io/v1\nkind: Mutating", "k8s.io/v1beta1\nkind: Mutating"),
		register(t, hooked, webhook, 1),
		// The plugin has two passes. The real server fills in its defaults after each.
		register(t, newest, newPolicyPlugins(t, v1, namespaces...), 2),
	}
	applyForTheTest(t, strings.Join(manifests, "\n---\n"))
	probe := jsontree.Literal(`{"apiVersion":"v1","kind":"ConfigMap"}`)
	for _, side := range sides {
		rig.Await(t, "the policies", func() error {
			_, err := last.at(side, probe, "a").try(t, probe)
			return rig.ExpectText(fmt.Sprint(err), "this must hold")
		})
	}
}

func applyForTheTest(t *testing.T, manifest string) {
	for _, object := range cluster.MustApply(t, manifest) {
		t.Cleanup(func() { rig.Must(t, cluster.Objects.Delete(context.Background(), object)) })
	}
}

// A tally counts requests that all sides answered alike.
type tally struct{ requests, changed, refused, faulted int }

func (c tally) plus(other tally) tally {
	return tally{c.requests + other.requests, c.changed + other.changed, c.refused + other.refused, c.faulted + other.faulted}
}

// compare installs the policies, and sends each request to each side.
func compare(t *testing.T, all []*twins) (sum tally) {
	install(t, all)
	tallies := make([]tally, len(all))
	var workers errgroup.Group
	workers.SetLimit(3)
	for i, w := range all {
		workers.Go(func() error {
			tallies[i] = w.compare(t, exported, newest)
			return nil
		})
	}
	rig.Must(t, workers.Wait())
	for _, one := range tallies {
		sum = sum.plus(one)
	}
	return sum
}

// compare holds the answers of some sides against the webhook's.
func (w *twins) compare(t *testing.T, others ...string) (sum tally) {
	want, got := w.transcript(t, hooked), map[string][]step{}
	for _, side := range others {
		got[side] = w.transcript(t, side)
	}
	for at, step := range want { // the lengths differ only after a step that does
		for _, side := range others {
			if other := got[side][at]; !step.agreesWith(other) {
				t.Errorf("%s: the webhook gave\n%s\nand the side %q\n%s\nobject: %.1500s\nrules: %s",
					step.what, step.differences(other), side, other.differences(step), step.object.JSON(), w.rules)
				return sum
			}
		}
		sum.count(step)
	}
	return sum
}

// compareInBatches keeps down the number of policies that each request is matched against.
func compareInBatches(t *testing.T, all []*twins) (sum tally) {
	for batch := range slices.Chunk(all, 40) {
		t.Run("", func(t *testing.T) {
			one := compare(t, batch)
			sum = sum.plus(one)
		})
	}
	return sum
}

func (c *tally) count(s step) {
	c.requests++
	switch {
	case strings.HasPrefix(s.result, denied):
		c.refused++
	case strings.HasPrefix(s.result, fault):
		c.faulted++
	case s.changed:
		c.changed++
	}
}
