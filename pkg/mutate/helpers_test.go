package mutate_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/simulate"
	"graft.sh/graft/pkg/mutate"
)

const header = "apiVersion: graft.sh/v1\nkind: Policy\nname: p\n"

// load compiles a policy for a resource. Its rules start on line 6.
func load(t testing.TB, matched, rules string) *mutate.Policy {
	t.Helper()
	policies, err := mutate.Load("p.yaml", []byte(header+"match: [{resources: ["+matched+"]}]\nrules:\n"+rules))
	if err != nil {
		t.Fatal(err)
	}
	return policies[0]
}

func toJSON(t testing.TB, text string) string {
	t.Helper()
	converted, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return string(converted)
}

// review parses the review of a CREATE or, given an old object, an UPDATE.
func review(t testing.TB, a simulate.Admission) *mutate.Request {
	t.Helper()
	operation := apiserver.Create
	if a.Namespace = "shop"; a.OldObject != "" {
		operation = apiserver.Update
	}
	request, err := mutate.ParseReview(a.Review(operation, false))
	if err != nil {
		t.Fatal(err)
	}
	return request
}

// apply applies a patch with the API server's own library.
func apply(t testing.TB, object string, patch []byte) string {
	t.Helper()
	if patch == nil {
		return object
	}
	decoded, err := jsonpatch.DecodePatch(patch)
	if err != nil {
		t.Fatal(err)
	}
	patched, err := decoded.Apply([]byte(object))
	if err != nil {
		t.Fatalf("%s does not apply to %s: %v", patch, object, err)
	}
	return string(patched)
}

func equalJSON(a, b string) bool { return jsontree.Equal(jsontree.Literal(a), jsontree.Literal(b)) }

// objects is a Cluster that holds JSON by "resource/name".
type objects map[string]string

var shop = objects{"namespaces/shop": `{"metadata":{"name":"shop","labels":{"tenant":"acme"}}}`}

func (o objects) Get(_ context.Context, of resource.Name, _, name string) (string, error) {
	if name == "unreadable" {
		return "", errors.New("etcd is unwell")
	}
	return o[of.Resource+"/"+name], nil
}

func (o objects) Owner(ctx context.Context, of resource.Name, namespace, name, _ string) (string, error) {
	return o.Get(ctx, of, namespace, name)
}

func (objects) Kind(of resource.Name) string {
	t, _ := of.Builtin()
	return t.Kind
}

func (objects) Call(_ context.Context, _ *policy.Call, q policy.Question) (string, error) {
	return `{"echo":` + string(q.Body) + `}`, nil
}

func expectText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("expected %q in: %s", part, text)
		}
	}
}
