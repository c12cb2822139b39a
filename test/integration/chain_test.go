package integration

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/rig"
)

// enforceSet puts policies in force for the namespace. Each is given without its name, and they run in this order.
func (b *bench) enforceSet(texts ...string) {
	b.t.Helper()
	var documents []string
	for i, text := range texts {
		document := jsontree.Literal(string(rig.Try(yaml.YAMLToJSON([]byte("{apiVersion: graft.sh/v1, kind: Policy, " + text + "}"))).Must(b.t)))
		document.Set("name", jsontree.Text(fmt.Sprintf("%s-%02d", b.name, i)))
		for _, match := range document.Get("match").Items() {
			match.Ensure("namespaceSelector", "matchLabels").Set(corev1.LabelMetadataName, jsontree.Text(b.name))
		}
		documents = append(documents, document.JSON())
	}
	rig.Must(b.t, b.PutPolicy(b.t.Context(), b.name, strings.Join(documents, "\n---\n")))
	b.AwaitStatus()
	b.awaitConfigurationsSeen()
}

const onPods = "match: [{resources: [pods]}], "

func TestASetOfPoliciesHasOneMeaning(t *testing.T) {
	runOnOneReplica(t, map[string]func(*testing.T, *bench){
		"a later policy's label brings a Pod into an earlier one's match": lateLabelCounts,
		"a label that is taken off counts too":                            lostLabelCounts,
		"every container is mirrored and has its defaults":                everyContainerIsFinished,
		"a second call leaves a sidecar as the policies made it":          secondCallKeepsTheSidecar,
		"a slow policy under Ignore costs only its own changes":           slowPolicyCostsOnlyItsOwn,
		"a workload's warnings ask each question once":                    warningsAskOnce,
		"a Pod with limits of its own gets no early requests":             noEarlyRequests,
	})
}

func lateLabelCounts(_ *testing.T, b *bench) {
	b.enforceSet(
		`match: [{resources: [pods], objectSelector: {matchLabels: {mesh: "on"}}}], rules: [{name: r, sidecar: {container: {name: proxy, image: i}}}]`,
		onPods+`rules: [{name: r, default: {metadata: {labels: {mesh: "on"}}}}]`)
	b.expect(b.create(""), "spec: {initContainers: [{name: proxy}]}")
	b.expect(b.create(`metadata: {labels: {mesh: "off"}}`), "spec: {initContainers: null}")
}

func lostLabelCounts(_ *testing.T, b *bench) {
	const labelled = `{resources: [pods], objectSelector: {matchLabels: {x: "yes"}}}`
	b.enforceSet("match: ["+labelled+"], rules: [{name: r, remove: [metadata.labels.x]}]",
		"match: ["+labelled+`, {resources: [pods], namespaceSelector: {matchLabels: {site: two}}}], rules: [{name: r, set: {metadata: {labels: {b: ran}}}}]`)
	b.expect(b.create(`metadata: {labels: {x: "yes"}}`), "metadata: {labels: null}")
}

func everyContainerIsFinished(_ *testing.T, b *bench) {
	b.enforceSet(
		onPods+`rules: [{name: requested, each: containers, require: "has(container.resources.requests)"},
			{name: requests, each: containers, default: {resources: {requests: {cpu: 10m}}}}]`,
		onPods+"rules: [{name: r, images: {docker.io: reg.lan}}]",
		onPods+`rules: [{name: r, when: "has(object.spec.initContainers)", sidecar: {container: {name: logs, image: acme/logs}}}]`,
		onPods+"rules: [{name: r, sidecar: {container: {name: proxy, image: acme/proxy}}}]",
		onPods+`rules: [{name: r, each: containers, when: "container.name in ['app', 'proxy']", set: {image: "corp/${container.name}-fork"}}]`)
	finished := func(image string) string { return "{image: reg.lan/" + image + ", resources: {requests: {cpu: 10m}}}" }
	b.expect(b.create(""), fmt.Sprintf("spec: {initContainers: [%s, %s], containers: [%s]}",
		finished("corp/proxy-fork"), finished("acme/logs"), finished("corp/app-fork")))
}

// The API server mounts the token in the new containers, and then calls again.
func secondCallKeepsTheSidecar(_ *testing.T, b *bench) {
	b.enforceSet(onPods+"rules: [{name: r, each: containers, append: {args: [--trace]}}]",
		onPods+`rules: [{name: setup, first: true, default: {spec: {initContainers: [{name: setup, image: i}]}}},
			{name: proxy, first: true, sidecar: {container: {name: proxy, image: proxy, args: [serve]}}}]`)
	b.expect(b.create("spec: {initContainers: [{name: own, image: i}]}"),
		"spec: {initContainers: [{name: setup}, {name: proxy, args: [serve, --trace]}, {name: own}]}")
}

// callTo starts an endpoint, and returns the field that makes a policy's call c go there.
func callTo(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	bundle := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return fmt.Sprintf("calls: {c: {url: %q, caBundle: %q, timeout: 30s}}, ", server.URL, bundle)
}

func slowPolicyCostsOnlyItsOwn(t *testing.T, b *bench) {
	const lenient = "match: [{resources: [pods], failurePolicy: Ignore, timeoutSeconds: 15}], "
	silent := callTo(t, func(http.ResponseWriter, *http.Request) { <-t.Context().Done() })
	b.enforceSet(lenient+"rules: [{name: r, set: {metadata: {labels: {before: quick}}}}]",
		lenient+silent+`rules: [{name: a, set: {metadata: {labels: {slow: half}}}}, {name: b, set: {spec: {hostname: "${call('c', 1)}"}}}]`,
		lenient+"rules: [{name: r, set: {metadata: {labels: {after: quick}}}}]")
	b.expect(b.create(""), "metadata: {labels: {before: quick, slow: null, after: quick}}")
}

func warningsAskOnce(t *testing.T, b *bench) {
	var asked atomic.Int32
	counted := callTo(t, func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		_, _ = io.WriteString(w, `"answered"`)
	})
	var texts []string
	for i := range 30 {
		texts = append(texts, "match: [{resources: [pods], timeoutSeconds: 30}], "+counted+fmt.Sprintf(
			`rules: [{name: a, set: {metadata: {labels: {p%d: "${call('c', %[1]d)}"}}}}, {name: b, require: "call('c', %[1]d) != '' && %[1]d < 29"}]`, i))
	}
	b.enforceSet(texts...)
	b.create(workload("Deployment", ""))
	if b.expectWarning("its Pods would be refused", b.name+"-29"); asked.Load() != 30 {
		t.Errorf("30 policies made %d calls", asked.Load())
	}
}

// From Kubernetes 1.37 on, such a Pod reaches webhooks with no requests. This server fills them in first, so the
// review is sent in its place, and it judges the result.
func noEarlyRequests(t *testing.T, b *bench) {
	b.enforceSet(onPods+"rules: [{name: r, each: containers, set: {workingDir: /}}]",
		onPods+"rules: [{name: r, sidecar: {container: {name: agent, image: i, resources: {requests: {cpu: 100m}}}}}]")
	sent := rig.Try(b.object(`spec: {resources: {limits: {cpu: "2"}}, containers: [{name: app, image: i, resources: {requests: {cpu: 500m}}}]}`).
		MarshalJSON()).Must(t)
	var review admissionv1.AdmissionReview
	rig.Must(t, json.Unmarshal([]byte(b.mutator()(rig.Review(b.name, string(sent)))), &review))
	patched := rig.Try(rig.Try(jsonpatch.DecodePatch(review.Response.Patch)).Must(t).Apply(sent)).Must(t)
	b.expect(b.create(string(patched[1:len(patched)-1])), "spec: {resources: {requests: {cpu: 600m}}, initContainers: [{resources: {requests: {cpu: 100m}}}]}")
}

// mutator returns a function that sends a review as the API server would, through the first mutating entry.
func (b *bench) mutator() func(review string) string {
	entry, replica := b.Entries()[0], b.Balancer.Running()[0]
	client := rig.NewClient(serviceName(b.Install), entry.ClientConfig.CABundle)
	return func(review string) string {
		return rig.Try(rig.Post(b.t.Context(), client, "https://"+replica.Address(replica.Port)+webhookconfig.Address(entry).Path, review)).Must(b.t)
	}
}
