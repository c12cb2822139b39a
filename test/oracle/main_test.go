// Package oracle lets a real API server judge what Graft believes about Kubernetes.
//
// The engine answers in this process, so that each case can have a policy of its own.
package oracle

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
)

var (
	update = flag.Bool("update", false, "write the facts anew")
	seed   = flag.Uint64("seed", 1, "the seed of the first case")
	cases  = flag.Int("cases", 400, "how many cases the differential test draws")

	cluster *rig.Cluster
	// plain is a namespace that no webhook sees.
	plain string
)

func TestMain(m *testing.M) {
	os.Exit(rig.RunTests(m, func(t rig.T) {
		cluster = rig.StartCluster(t, "", "feature-gates=MutatingAdmissionPolicy=true", "runtime-config=admissionregistration.k8s.io/v1beta1=true")
		cluster.MustApply(t, `
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 1000, preemptionPolicy: Never}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: sandbox}, handler: sandbox, overhead: {podFixed: {cpu: 10m}}}`)
		plain = newNamespace(t)
	}))
}

func newNamespace(t rig.T) string {
	name := cluster.Namespace(t, "oracle", nil)
	cluster.MustApply(t, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner, namespace: "+name+"}}")
	return name
}

// A hook is a mutating webhook for every sample kind, in a namespace of its own.
type hook struct {
	namespace string
	// policy is nil to change nothing.
	policy atomic.Pointer[engine.Policy]
	// seen is the object of the latest review, as it arrived.
	seen atomic.Pointer[string]
}

func (h *hook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a short one does not parse
	request, err := engine.ParseReview(string(body))
	var result admit.Result
	if err == nil {
		h.seen.Store(new(request.Object.JSON()))
		if p := h.policy.Load(); p != nil {
			result = chainOf(p).Mutate(r.Context(), request)
			err = result.Fault
		}
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	answer := result.Answer(admit.Mutating, request)
	_, _ = w.Write(answer.AppendReview(nil))
}

// chainOf takes every request to match a policy.
func chainOf(p *engine.Policy) admit.Chain {
	return admit.Chain{Set: admit.NewSet(p), Only: p, Cluster: liveCluster{}}
}

// liveCluster reads built-in objects from the API server.
type liveCluster struct{ engine.NoCluster }

func (liveCluster) Get(ctx context.Context, in resource.Selection, namespace, name string) (string, error) {
	kind, _ := in.Resource.Builtin()
	request := client().Get().AbsPath(prefixOf(kind.Group), kind.Version).NamespaceIfScoped(namespace, namespace != "")
	text, err := request.Resource(kind.Resource).Name(name).SetHeader("Accept", "application/json").DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return "", nil
	}
	return string(text), err
}

func prefixOf(group string) string {
	if group == "" {
		return "/api"
	}
	return "/apis/" + group
}

func newHook(t *testing.T) *hook {
	h := &hook{namespace: newNamespace(t)}
	server := httptest.NewTLSServer(h)
	t.Cleanup(server.Close)
	bundle := jsontree.Text(base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	config := cluster.MustApply(t, fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: %s}
webhooks:
- name: oracle.graft.sh
  clientConfig: {url: %q, caBundle: %s}
  rules: [{apiGroups: ["*"], apiVersions: ["*"], resources: ["*", pods/ephemeralcontainers], operations: [CREATE, UPDATE], scope: Namespaced}]
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
  reinvocationPolicy: IfNeeded
  timeoutSeconds: 30
  sideEffects: None
  admissionReviewVersions: [v1]`, h.namespace, server.URL, bundle.JSON()))[0]
	t.Cleanup(func() { rig.Must(t, cluster.Objects.Delete(context.Background(), config)) })
	rig.Await(t, "the webhook", func() error {
		_, err := address{resource.ConfigMaps, h.namespace, "a"}.try(t, jsontree.Literal(`{"apiVersion":"v1","kind":"ConfigMap"}`))
		return rig.Expect(h.seen.Load() != nil, "it is not called: %v", err)
	})
	return h
}

// An address is where an object is stored.
type address struct {
	of              resource.Name
	namespace, name string
}

// An answer is an object as the server returned it, and its warnings.
type answer struct {
	object   *jsontree.Node
	warnings []string
}

func (a address) send(t rig.T, request *rest.Request, name string, body []byte) (answer, error) {
	kind, _ := a.of.Builtin()
	var result answer
	request = request.AbsPath(prefixOf(kind.Group), kind.Version, "namespaces", a.namespace, kind.Resource, name).SetHeader("Accept", "application/json")
	if body != nil {
		request = request.Body(body)
	}
	response := request.Do(rig.CollectWarnings(t.Context(), &result.warnings))
	if err := response.Error(); err != nil {
		return result, err
	}
	text, _ := response.Raw() // its error is the one above
	result.object = jsontree.Literal(strings.TrimSpace(string(text)))
	return result, nil
}

func (a address) named(object *jsontree.Node) []byte {
	object = object.Clone()
	object.Ensure("metadata").Set("name", jsontree.Text(a.name))
	return []byte(object.JSON())
}

func dryRun(request *rest.Request) *rest.Request { return request.Param("dryRun", "All") }

func client() rest.Interface { return cluster.Discovery().RESTClient() }

// try creates an object as a dry run.
func (a address) try(t rig.T, object *jsontree.Node) (answer, error) {
	return a.send(t, dryRun(client().Post().SetHeader("Content-Type", "application/json")), "", a.named(object))
}

func (a address) create(t rig.T, object *jsontree.Node) (answer, error) {
	return a.send(t, client().Post().SetHeader("Content-Type", "application/json"), "", a.named(object))
}

// apply is kubectl apply --server-side --force-conflicts.
func (a address) apply(t rig.T, object *jsontree.Node) (answer, error) {
	return a.send(t, client().Patch(types.ApplyPatchType).Param("fieldManager", "user").Param("force", "true"), a.name, a.named(object))
}

func (a address) merge(t rig.T, patch string) (answer, error) {
	return a.send(t, client().Patch(types.MergePatchType), a.name, []byte(patch))
}

func (a address) delete(t rig.T) error {
	_, err := a.send(t, client().Delete().Param("gracePeriodSeconds", "0").Param("propagationPolicy", "Background"), a.name, nil)
	return err
}
