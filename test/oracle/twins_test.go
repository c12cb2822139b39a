package oracle

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/cli/export"
	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/serve/registration"
	"graft.sh/graft/pkg/mutate"
)

// Twins are one policy in two namespaces: as a webhook in one, and exported in the other.
type twins struct {
	policy              *mutate.Policy
	id, rules, exported string
	// created are only created, as dry runs. Each of lived is also updated and deleted.
	created, lived []*jsontree.Node
}

var sides = [2]string{"hook", "export"}

// newTwins returns an error if the policy cannot be exported.
func newTwins(t *testing.T, text string) (*twins, error) {
	w := &twins{id: rand.String(8)}
	document := jsontree.Literal(string(rig.Try(yaml.YAMLToJSON([]byte(text))).Must(t)))
	document.Set("name", jsontree.Text("p"+w.id))
	for _, match := range document.Get("match").Items() {
		match.Ensure("namespaceSelector", "matchLabels").Set("twins", jsontree.Text(w.id))
	}
	source := manifest.Source{File: "p.yaml", Text: []byte(document.JSON())}
	w.policy = rig.Try(mutate.Load(source.File, source.Text)).Must(t)[0]
	source.Policy, w.rules = w.policy, document.Get("rules").JSON()
	var err error
	w.exported, err = export.Manifests(t.Context(), []manifest.Source{source},
		export.Options{Version: "v1beta1", Exclude: resource.Exclusions{"hook-" + w.id}, SkipCopies: true})
	return w, err
}

func (w *twins) at(side string, object *jsontree.Node, name string) address {
	return address{resourceOf(object), side + "-" + w.id, name}
}

// prepare makes the namespaces, and the objects that are older than the policy.
func (w *twins) prepare(t *testing.T) {
	for _, side := range sides {
		name := side + "-" + w.id
		cluster.EnsureNamespace(t, name, map[string]string{"twins": w.id, "tier": "production", "tenant": "acme", "company-network": "true"})
		cluster.MustApply(t, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner, namespace: "+name+"}}")
		for i, object := range w.lived {
			_, _ = w.at(side, object, fmt.Sprint("old-", i)).create(t, object) // an invalid one has no life
		}
	}
}

// engine answers as a replica does.
type engine struct {
	mutate.Cluster
	policies map[string]*mutate.Policy
}

func (engine) Get(ctx context.Context, _ mutate.Resource, _, name string) (string, error) {
	text, err := cluster.CoreV1().RESTClient().Get().Resource("namespaces").Name(name).SetHeader("Accept", "application/json").DoRaw(ctx)
	return string(text), err
}

func (e engine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a short one does not parse
	name, _ := policy.CalledAt(r.URL.Path)
	request, err := mutate.ParseReview(string(body))
	var decision mutate.Decision
	switch {
	case err != nil:
	case strings.HasPrefix(r.URL.Path, policy.MutatePath):
		decision, err = e.policies[name].Mutate(r.Context(), request, e)
		decision.Warnings = nil // an export loses these
	case strings.HasPrefix(r.URL.Path, policy.ValidatePath):
		decision, err = e.policies[name].Validate(r.Context(), request, e)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(decision.AppendReview(nil, request))
}

// sentinel refuses an object only once its mutation and its validation are both in force.
const sentinel = `{apiVersion: graft.sh/v1, kind: Policy, match: [{resources: [configmaps], operations: [CREATE]}],
  rules: [{name: a, set: {metadata: {labels: {a: b}}}}, {name: b, require: "!has(object.metadata.labels)"}]}`

// install puts all the policies in force, in both ways, until the test ends.
func install(t *testing.T, all []*twins) {
	last := rig.Try(newTwins(t, sentinel)).Must(t)
	e := engine{policies: map[string]*mutate.Policy{}}
	var specs []*policy.Spec
	var manifests []string
	for _, w := range append(slices.Clip(all), last) {
		w.prepare(t)
		e.policies[w.policy.Name], specs, manifests = w.policy, append(specs, &w.policy.Spec), append(manifests, w.exported)
	}
	server := httptest.NewTLSServer(e)
	t.Cleanup(server.Close)
	settings := registration.Settings{URL: server.URL, Namespace: "none"}
	for _, spec := range specs {
		settings.Exclude = append(settings.Exclude, "export-"+spec.Name[1:])
	}
	for kind, name := range map[webhookconfig.Kind]string{webhookconfig.Mutating: "Mutating", webhookconfig.Validating: "Validating"} {
		entries := registration.Entries(settings, kind, specs)
		for i := range entries {
			entries[i].ClientConfig.CABundle = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
			entries[i].TimeoutSeconds = new(int32(30))
		}
		manifests = append(manifests, fmt.Sprintf(`{"apiVersion":"admissionregistration.k8s.io/v1","kind":"%sWebhookConfiguration",`+
			`"metadata":{"name":%q},"webhooks":%s}`, name, last.policy.Name, rig.Try(json.Marshal(entries)).Must(t)))
	}
	for _, object := range cluster.MustApply(t, strings.Join(manifests, "\n---\n")) {
		t.Cleanup(func() { rig.Must(t, cluster.Objects.Delete(context.Background(), object)) })
	}
	probe := jsontree.Literal(`{"apiVersion":"v1","kind":"ConfigMap"}`)
	for _, side := range sides {
		rig.Await(t, "the policies", func() error {
			_, err := last.at(side, probe, "a").try(t, probe)
			return rig.ExpectText(fmt.Sprint(err), "this must hold")
		})
	}
}

// A tally counts requests that both sides answered alike.
type tally struct{ requests, changed, refused int }

// compare installs the policies, and sends each request to both sides.
func compare(t *testing.T, all []*twins) (sum tally) {
	install(t, all)
	tallies := make([]tally, len(all))
	var workers errgroup.Group
	workers.SetLimit(3)
	for i, w := range all {
		workers.Go(func() error {
			hook, exported := w.transcript(t, sides[0]), w.transcript(t, sides[1])
			for at, step := range hook { // the lengths differ only after a step that does
				if !step.agreesWith(exported[at]) {
					t.Errorf("%s: the webhook gave\n%s\nand the export\n%s\nobject: %.1500s\nrules: %s", step.what, step.differences(exported[at]),
						exported[at].differences(step), step.object.JSON(), w.rules)
					break
				}
				tallies[i].count(step)
			}
			return nil
		})
	}
	rig.Must(t, workers.Wait())
	for _, one := range tallies {
		sum = tally{sum.requests + one.requests, sum.changed + one.changed, sum.refused + one.refused}
	}
	return sum
}

func (c *tally) count(s step) {
	c.requests++
	if strings.HasPrefix(s.result, denied) {
		c.refused++
	} else if s.changed {
		c.changed++
	}
}

// A step is a request, and its result with all taken out that differs between namespaces.
type step struct {
	what    string
	object  *jsontree.Node
	result  string
	changed bool
}

const (
	denied = "denied: "
	fault  = "a fault"
)

func (s step) agreesWith(exported step) bool {
	// A mutating policy refuses by failing, with the words in its error.
	words, isDenial := strings.CutPrefix(s.result, denied)
	return s.result == exported.result || (isDenial && strings.HasPrefix(exported.result, fault) && strings.Contains(exported.result, words)) ||
		(strings.HasPrefix(s.result, fault) && strings.HasPrefix(exported.result, fault))
}

// differences returns the result from a little before the place where another's differs.
func (s step) differences(other step) string {
	at := 0
	for at < min(len(s.result), len(other.result)) && s.result[at] == other.result[at] {
		at++
	}
	return fmt.Sprintf("%.600s", s.result[max(0, at-150):])
}

var (
	varying = regexp.MustCompile(`kube-api-access-\w{5}|[0-9a-f]{8}-[0-9a-f-]{27}|\d{4}-\d\d-\d\dT[\d:]{8}Z|(hook|export)-\w{8}`)
	refusal = regexp.MustCompile(`(?s)denied (?:the )?request: (policy .*)`)
	warning = regexp.MustCompile(`policy "\w+"[^:]*:(?: rule "[^"]*":)?`)
)

func resultOf(got answer, err error) string {
	switch text := fmt.Sprint(err); {
	case err == nil:
	case refusal.MatchString(text):
		return denied + varying.ReplaceAllString(refusal.FindStringSubmatch(text)[1], "*")
	case strings.Contains(text, "failed calling webhook"), strings.Contains(text, "denied request"):
		return fault + ": " + text
	default:
		text, _, _ = strings.Cut(text, "pod updates may not change") // what follows is a diff
		return "invalid: " + varying.ReplaceAllString(text, "*")
	}
	object := got.object.Clone()
	for _, key := range []string{"managedFields", "resourceVersion"} {
		object.At("metadata", key).Remove()
	}
	if resourceOf(object).Resource == "services" {
		object = object.Get("metadata") // its addresses are drawn at random
	}
	// The webhook gives a warning for each item, and the export one for each rule.
	var warned []string
	for _, text := range got.warnings {
		if start := warning.FindString(text); start != "" && !strings.Contains(text, "skipped: ") && !slices.Contains(warned, start) {
			warned = append(warned, start)
		}
	}
	return varying.ReplaceAllString(object.JSON(), "*") + strings.Join(warned, "")
}

func (w *twins) transcript(t *testing.T, side string) (steps []step) {
	for _, object := range w.created {
		got, err := w.at(side, object, "a").try(t, object)
		created := step{what: "a creation", object: object, result: resultOf(got, err)}
		created.changed = side == sides[0] && err == nil && w.changes(t, object, got)
		steps = append(steps, created)
	}
	for i, object := range w.lived {
		for _, age := range []string{"old", "new"} {
			steps = append(steps, live(t, w.at(side, object, fmt.Sprint(age, "-", i)), object)...)
		}
	}
	return steps
}

// changes reports whether the policy made a difference to a creation.
func (w *twins) changes(t *testing.T, object *jsontree.Node, got answer) bool {
	control, err := address{resourceOf(object), plain, "a"}.try(t, object)
	got.warnings, control.warnings = nil, nil
	return strings.ReplaceAll(resultOf(control, err), plain, "*") != resultOf(got, nil)
}

// live takes an object through the updates that it may meet.
func live(t *testing.T, at address, object *jsontree.Node) (steps []step) {
	note := func(what string, got answer, err error) {
		steps = append(steps, step{what: at.name + ": " + what, object: object, result: resultOf(got, err)})
	}
	patch := func(what, subresource string, body []byte) {
		request := dryRun(client().Patch(types.StrategicMergePatchType))
		got, err := at.send(t, request, strings.TrimSuffix(at.name+"/"+subresource, "/"), body)
		note(what, got, err)
	}
	stored, err := at.send(t, client().Get(), at.name, nil)
	if strings.HasPrefix(at.name, "new") {
		stored, err = at.create(t, object)
		note("a creation", stored, err)
	}
	if err != nil {
		return steps
	}
	patch(clientSide, "", (&trial{t: t, written: object}).clientSidePatch(at, stored.object))
	got, err := at.send(t, dryRun(client().Patch(types.ApplyPatchType)).Param("fieldManager", "user").Param("force", "true"), at.name, at.named(object))
	note(serverSide, got, err)
	patch("a new label", "", []byte(newLabel))
	var newImage []byte
	if at.of == resource.Pods {
		name := pod.Spec(object).Get(pod.Regular).Items()[0].Get("name").JSON()
		newImage = fmt.Appendf(nil, `{"spec":{"containers":[{"name":%s,"image":"app:latest"}]}}`, name)
		patch("a new image", "", newImage)
		patch("a debug container", "ephemeralcontainers", []byte(`{"spec":{"ephemeralContainers":[{"name":"debug","image":"busybox"}]}}`))
		patch("a resize", "resize", fmt.Appendf(nil, `{"spec":{"containers":[{"name":%s,"resources":{"limits":{"cpu":"3"}}}]}}`, name))
	}
	err = at.delete(t)
	steps = append(steps, step{what: at.name + ": a deletion", object: object, result: fmt.Sprint(err == nil)})
	patch("a new label, once it is deleted", "", []byte(newLabel))
	if newImage != nil {
		patch("a new image, once it is deleted", "", newImage)
	}
	patch("its release", "", []byte(`{"metadata":{"finalizers":null}}`))
	return steps
}
