package oracle

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/validating"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/rig"
)

// onThisMachine finds a Service as the rig's ExternalName does.
type onThisMachine struct{}

func (onThisMachine) ResolveEndpoint(_, _ string, port int32) (*url.URL, error) {
	return &url.URL{Scheme: "https", Host: fmt.Sprint("localhost:", port)}, nil
}

// newWebhookPlugins call the entries that the real server has stored.
func newWebhookPlugins(t *testing.T, namespace string) *newestPlugins {
	first, second := rig.Try(mutating.NewMutatingWebhook(nil)).Must(t), rig.Try(validating.NewValidatingAdmissionWebhook(nil)).Must(t)
	first.SetServiceResolver(onThisMachine{})
	second.SetServiceResolver(onThisMachine{})
	startPlugins(t, cluster, first, second)
	return &newestPlugins{first, second, namespace}
}

// servedPolicies overlap in their selectors, so that their entries need each kind of matchCondition.
var servedPolicies = []string{
	`match: [{resources: [pods], objectSelector: {matchLabels: {app: shop}}}, {resources: [pods], objectSelector: {matchLabels: {runtime: java}}}],
	  rules: [{name: agent, sidecar: {container: {name: agent, image: "agent:1"}}}]`,
	`match: [{resources: [pods], failurePolicy: Ignore}], rules: [{name: env, each: containers, default: {env: [{name: HTTP_PROXY, value: a}]}},
	  {name: images, record: true, images: {docker.io: mirror.example/hub}}]`,
	`match: [{resources: [pods]}], rules: [{name: app, require: "object.metadata.?labels.?app.orValue('none') != ''"},
	  {name: root, each: containers, require: "container.?securityContext.?runAsUser != optional.of(0)"}]`,
	`match: [{resources: [services]}], rules: [{name: label, set: {metadata: {labels: {seen: "yes"}}}}]`,
}

func TestTheNewestWebhookPluginsGetTheSameFromAReplica(t *testing.T) {
	site := *cluster
	site.Binary = rig.Build(t, "./cmd/graft", "testclock")
	in, w := site.Install(t), &twins{id: rand.String(8), created: samplePods(t)}
	w.lived = w.created[:3]
	w.created = append(w.created, jsontree.Literal(`{"apiVersion":"v1","kind":"Service","spec":{"ports":[{"port":1}]}}`))
	var documents []string
	for _, text := range servedPolicies {
		text = "{apiVersion: graft.sh/v1, kind: Policy, " + strings.ReplaceAll(text, "\t", "") + "}"
		documents = append(documents, string(w.add(t, text).Text))
	}
	w.prepare(t)
	rig.Must(t, in.PutPolicy(t.Context(), "served", strings.Join(documents, "\n---\n")))
	replica := in.Up(1)[0]
	in.AwaitStatus()
	in.AwaitClosed(w.policies[0].Name)
	rig.Must(t, rig.ExpectText(string(rig.Try(json.Marshal(in.Entries())).Must(t)),
		`"matched"`, "not-sent-already", "not-node-critical", "not-an-excluded-namespace", "not-the-api-server"))

	plugins := newWebhookPlugins(t, w.namespace(hooked).Name)
	applyForTheTest(t, register(t, newest, plugins, 1))
	for _, side := range []string{hooked, newest} {
		rig.Await(t, "the entries", func() error {
			changed, _ := w.at(side, w.created[0], "a").try(t, w.created[0])
			_, err := w.at(side, w.created[1], "a").try(t, w.created[1])
			return rig.ExpectText(fmt.Sprint(changed.object.JSON(), err), "mirror.example/hub/library/agent:1", `rule "root"`)
		})
	}
	sum := w.compare(t, newest)
	if t.Logf("%+v", sum); sum.changed < 10 || sum.refused < 5 || sum.faulted > 0 {
		t.Error("too few requests were changed or refused, or some met a fault")
	}

	replica.Kill()
	checkTheWaysOut(t, plugins)
}

// checkTheWaysOut is for entries that nothing answers. Only their matchConditions can let a request through.
func checkTheWaysOut(t *testing.T, plugins *newestPlugins) {
	const daemon = `{"apiVersion":"v1","kind":"Pod","metadata":{"labels":{"app":"shop","controller-revision-hash":"a"},
		"ownerReferences":[{"kind":"DaemonSet"}]},
		"spec":{"serviceAccountName":"network-plugin","hostNetwork":true,"priorityClassName":"system-node-critical"}}`
	for _, c := range []struct {
		kind, object, user string
		phases             []admit.Phase
	}{
		{"Pod", daemon, "system:serviceaccount:kube-system:daemon-set-controller", []admit.Phase{admit.Mutating, admit.Validating}},
		{"Service", `{"apiVersion":"v1","kind":"Service"}`, "system:apiserver", []admit.Phase{admit.Mutating}},
	} {
		request := &admissionv1.AdmissionRequest{
			Kind:      metav1.GroupVersionKind{Version: "v1", Kind: c.kind},
			Resource:  metav1.GroupVersionResource{Version: "v1", Resource: strings.ToLower(c.kind) + "s"},
			Operation: admissionv1.Create, DryRun: new(true), Object: runtime.RawExtension{Raw: []byte(c.object)},
		}
		for _, phase := range c.phases {
			for user, want := range map[string]string{c.user: "<nil>", "tenant": "failed calling webhook"} {
				request.UserInfo.Username = user
				if _, err := plugins.run(t.Context(), phase, request); !strings.Contains(fmt.Sprint(err), want) {
					t.Errorf("a %s of %s, in the phase %s: got %v, want %s", c.kind, user, phase, err, want)
				}
			}
		}
	}
}
