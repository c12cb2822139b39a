package oracle

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/utils/clock"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/cli/export"
	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/serve/handover"
	"graft.sh/graft/internal/serve/memory"
	"graft.sh/graft/internal/serve/policystore"
	"graft.sh/graft/internal/serve/registration"
	"graft.sh/graft/internal/serve/webhook"
	"graft.sh/graft/pkg/mutate"
)

// Twins are some policies in two namespaces. In one each has a webhook entry of its own. In the other they are
// exported or, if there is no export, share their entries.
type twins struct {
	policies            []*mutate.Policy
	id, rules, exported string
	// created are only created, as dry runs. Each of lived is also updated and deleted.
	created, lived []*jsontree.Node
}

var sides = [2]string{"hook", "twin"}

func newTwins() *twins { return &twins{id: rand.String(8)} }

// add loads a policy, which then matches only the twins' namespaces.
func (w *twins) add(t *testing.T, text string) manifest.Source {
	document := jsontree.Literal(string(rig.Try(yaml.YAMLToJSON([]byte(text))).Must(t)))
	document.Set("name", jsontree.Text(fmt.Sprint("p", w.id, len(w.policies))))
	for _, match := range document.Get("match").Items() {
		match.Ensure("namespaceSelector", "matchLabels").Set("twins", jsontree.Text(w.id))
	}
	source := manifest.Source{File: "p.yaml", Text: []byte(document.JSON())}
	source.Policy = rig.Try(mutate.Load(source.File, source.Text)).Must(t)[0]
	w.policies, w.rules = append(w.policies, source.Policy), w.rules+document.Get("rules").JSON()
	return source
}

// exportTwins returns an error if the policy cannot be exported.
func exportTwins(t *testing.T, text string) (w *twins, err error) {
	w = newTwins()
	w.exported, err = export.Manifests(t.Context(), []manifest.Source{w.add(t, text)},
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

// replica is what the real webhook needs around it.
type replica struct {
	webhook.Policies
	webhook.Cluster
	roster *handover.Roster
}

func (r replica) Roster() *handover.Roster        { return r.roster }
func (r replica) Refresh(context.Context) error   { return nil }
func (r replica) For(*policy.Spec) mutate.Cluster { return r }

func (replica) Get(ctx context.Context, _ mutate.Resource, _, name string) (string, error) {
	text, err := cluster.CoreV1().RESTClient().Get().Resource("namespaces").Name(name).SetHeader("Accept", "application/json").DoRaw(ctx)
	return string(text), err
}

func serve(t *testing.T, policies []*mutate.Policy) *httptest.Server {
	view := handover.View{InForce: map[string]*mutate.Policy{}}
	for _, p := range policies {
		view.InForce[p.Name] = p
	}
	r := replica{roster: handover.Rules{}.Advance(&handover.Roster{}, view, time.Now())}
	server := httptest.NewTLSServer(webhook.New(webhook.Options{
		Policies: r, Cluster: r, Memory: memory.Divide(memory.DefaultLimit), Metrics: webhook.NewMetrics(), Clock: clock.RealClock{},
	}))
	t.Cleanup(server.Close)
	return server
}

// configurations returns the two that send the requests of one side to a server.
func configurations(t *testing.T, server *httptest.Server, all []*twins, side int) (manifests []string) {
	settings := registration.Settings{URL: server.URL, Namespace: "none", Share: side == 1}
	var specs []*policy.Spec
	for _, w := range all {
		settings.Exclude = append(settings.Exclude, sides[1-side]+"-"+w.id)
		if side == 0 || w.exported == "" {
			specs = append(specs, policystore.Specs(w.policies)...)
		}
	}
	for kind, name := range map[webhookconfig.Kind]string{webhookconfig.Mutating: "Mutating", webhookconfig.Validating: "Validating"} {
		entries := registration.Entries(settings, kind, specs)
		for i := range entries {
			entries[i].ClientConfig.CABundle = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
			entries[i].TimeoutSeconds = new(int32(30))
		}
		manifests = append(manifests, fmt.Sprintf(`{"apiVersion":"admissionregistration.k8s.io/v1","kind":"%sWebhookConfiguration",`+
			`"metadata":{"name":"%s-%s"},"webhooks":%s}`, name, sides[side], all[0].id, rig.Try(json.Marshal(entries)).Must(t)))
	}
	return manifests
}

// sentinel refuses an object only once its mutation and its validation are both in force.
const sentinel = `{apiVersion: graft.sh/v1, kind: Policy, match: [{resources: [configmaps], operations: [CREATE]}],
  rules: [{name: a, set: {metadata: {labels: {a: b}}}}, {name: b, require: "!has(object.metadata.labels)"}]}`

// install puts all the policies in force, in both ways, until the test ends.
func install(t *testing.T, all []*twins) {
	last := rig.Try(exportTwins(t, sentinel)).Must(t)
	if all[0].exported == "" {
		last.exported = ""
	}
	all = append(slices.Clip(all), last)
	var policies []*mutate.Policy
	var manifests []string
	for _, w := range all {
		w.prepare(t)
		policies, manifests = append(policies, w.policies...), append(manifests, w.exported)
	}
	server := serve(t, policies)
	manifests = slices.Concat(slices.DeleteFunc(manifests, func(text string) bool { return text == "" }),
		configurations(t, server, all, 0), configurations(t, server, all, 1))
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
					t.Errorf("%s: the webhook gave\n%s\nand its twin\n%s\nobject: %.1500s\nrules: %s", step.what, step.differences(exported[at]),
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

// compareInBatches keeps the webhook configurations small enough to store.
func compareInBatches(t *testing.T, all []*twins) (sum tally) {
	for batch := range slices.Chunk(all, 40) {
		t.Run("", func(t *testing.T) {
			one := compare(t, batch)
			sum = tally{sum.requests + one.requests, sum.changed + one.changed, sum.refused + one.refused}
		})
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
	varying = regexp.MustCompile(`kube-api-access-\w{5}|[0-9a-f]{8}-[0-9a-f-]{27}|\d{4}-\d\d-\d\dT[\d:]{8}Z|(hook|twin)-\w{8}`)
	refusal = regexp.MustCompile(`(?s)denied (?:the )?request: (policy .*)`)
	warning = regexp.MustCompile(`policy "\w+"(?:,| would refuse this:) rule "([^"]*)":`)
)

func (w *twins) resultOf(got answer, err error) string {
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
	warned := slices.Sorted(slices.Values(got.warnings)) // validating webhooks are called at the same time
	if w.exported != "" {
		warned = w.warningRules(warned)
	}
	return varying.ReplaceAllString(object.JSON(), "*") + strings.Join(warned, "")
}

// warningRules keeps what an export has of some warnings: it gives one for each rule that requires.
func (w *twins) warningRules(warnings []string) (starts []string) {
	for _, text := range warnings {
		found := warning.FindStringSubmatch(text)
		if found == nil || strings.Contains(text, "skipped: ") || slices.Contains(starts, found[0]) {
			continue
		}
		if rule := jsontree.Literal(w.rules).Find("name", found[1]); rule.Get("require").Exists() {
			starts = append(starts, found[0])
		}
	}
	return starts
}

func (w *twins) transcript(t *testing.T, side string) (steps []step) {
	for _, object := range w.created {
		got, err := w.at(side, object, "a").try(t, object)
		created := step{what: "a creation", object: object, result: w.resultOf(got, err)}
		created.changed = side == sides[0] && err == nil && w.changes(t, object, got)
		steps = append(steps, created)
	}
	for i, object := range w.lived {
		for _, age := range []string{"old", "new"} {
			steps = append(steps, w.live(t, w.at(side, object, fmt.Sprint(age, "-", i)), object)...)
		}
	}
	return steps
}

// changes reports whether the policy made a difference to a creation.
func (w *twins) changes(t *testing.T, object *jsontree.Node, got answer) bool {
	control, err := address{resourceOf(object), plain, "a"}.try(t, object)
	got.warnings, control.warnings = nil, nil
	return strings.ReplaceAll(w.resultOf(control, err), plain, "*") != w.resultOf(got, nil)
}

// live takes an object through the updates that it may meet.
func (w *twins) live(t *testing.T, at address, object *jsontree.Node) (steps []step) {
	note := func(what string, got answer, err error) {
		steps = append(steps, step{what: at.name + ": " + what, object: object, result: w.resultOf(got, err)})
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
