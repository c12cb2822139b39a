package engine_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
)

const header = "apiVersion: graft.sh/v1\nkind: Policy\nname: p\n"

// load compiles a policy for a resource. Its rules start on line 6.
func load(t testing.TB, matched, rules string) *engine.Policy {
	t.Helper()
	policies, err := engine.Load("p.yaml", []byte(header+"match: [{resources: ["+matched+"]}]\nrules:\n"+rules))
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

// review makes the request for a submission, in the namespace shop.
func review(t testing.TB, s admit.Submission) *engine.Request {
	t.Helper()
	s.Namespace, s.Stores = "shop", true
	request, err := s.Request()
	if err != nil {
		t.Fatal(err)
	}
	return request
}

// A decision is the answer to a review, and what each rule came to.
type decision struct {
	admit.Answer
	Results []engine.Result
}

// mutate and validate take the request to match the policy. An error is a fault.
func mutate(t testing.TB, p *engine.Policy, request *engine.Request, cluster engine.Cluster) (decision, error) {
	return decide(t, admit.Mutating, request, admit.Chain{Set: admit.NewSet(p), Only: p, Cluster: cluster}.Mutate(t.Context(), request))
}

func validate(t testing.TB, p *engine.Policy, request *engine.Request, cluster engine.Cluster) (decision, error) {
	return decide(t, admit.Validating, request, admit.Chain{Set: admit.NewSet(p), Only: p, Cluster: cluster}.Validate(t.Context(), request))
}

func decide(t testing.TB, phase admit.Phase, request *engine.Request, result admit.Result) (decision, error) {
	if bug, ok := errors.AsType[admit.Panic](result.Fault); ok {
		t.Fatalf("%s\n%s", bug.Value, bug.Stack)
	}
	switch {
	case result.Fault != nil:
		return decision{}, result.Fault
	case len(result.Reports) == 0:
		return decision{Answer: result.Answer(phase, request)}, nil
	default:
		return decision{result.Answer(phase, request), result.Reports[0].Results}, nil
	}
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

func (o objects) Get(_ context.Context, in resource.Selection, _, name string) (string, error) {
	if name == "unreadable" {
		return "", errors.New("etcd is unwell")
	}
	return o[in.Resource.Resource+"/"+name], nil
}

func (objects) List(context.Context, resource.Selection, string) ([]string, error) { return nil, nil }

func (o objects) Owner(ctx context.Context, of lineage.Reference, _ policy.OwnerKeys) (string, error) {
	return o.Get(ctx, resource.Selection{Resource: of.Resource}, of.Namespace, of.Name)
}

func (o objects) Controller(ctx context.Context, of lineage.Reference, _ bool) (string, error) {
	return o.Owner(ctx, of, policy.OwnerKeys{})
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
