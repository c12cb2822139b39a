package admit_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

// chainOf compiles policies that are given without their apiVersion and kind.
func chainOf(t testing.TB, cluster engine.Cluster, texts ...string) admit.Chain {
	t.Helper()
	var all []*engine.Policy
	for _, text := range texts {
		policies, err := engine.Load("p.yaml", []byte("{apiVersion: graft.sh/v1, kind: Policy, "+text+"}"))
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, policies...)
	}
	return admit.Chain{Set: admit.NewSet(all...), Cluster: cluster}
}

func toJSON(t testing.TB, text string) string {
	t.Helper()
	converted, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return string(converted)
}

// submit returns the CREATE of an object in YAML or, given a stored one too, its UPDATE. Both get the server's defaults.
func submit(t testing.TB, of resource.Name, objects ...string) admit.Submission {
	t.Helper()
	s := admit.Submission{Resource: of, Namespace: "shop", User: "ann"}
	for i, into := range []*string{&s.Object, &s.OldObject}[:len(objects)] {
		object := jsontree.Literal(toJSON(t, objects[i]))
		apiserver.Default(of, object)
		*into = object.JSON()
	}
	return s
}

func request(t testing.TB, s admit.Submission) *engine.Request {
	t.Helper()
	r, err := s.Request()
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// expectIn checks that an object has all that some YAML has.
func expectIn(t testing.TB, object, part string) {
	t.Helper()
	if !jsontree.Includes(jsontree.Literal(object), jsontree.Literal(toJSON(t, part))) {
		t.Errorf("expected %s in: %s", part, object)
	}
}

func expectText(t testing.TB, text any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(text), part) {
			t.Errorf("expected %q in: %v", part, text)
		}
	}
}

// A site is a Cluster that holds JSON by "resource/name", and notes what it is asked.
type site struct {
	engine.NoCluster
	objects map[string]string
	asked   []string
}

func newSite() *site {
	return &site{objects: map[string]string{"namespaces/shop": `{"metadata":{"name":"shop","labels":{"site":"one","tenant":"acme"}}}`}}
}

func (s *site) Get(_ context.Context, in resource.Selection, _, name string) (string, error) {
	key := in.Resource.Resource + "/" + name
	s.asked = append(s.asked, key)
	if s.objects == nil {
		return "", errors.New("no answer")
	}
	return s.objects[key], nil
}

func (s *site) Owner(ctx context.Context, of lineage.Reference, _ policy.OwnerKeys) (string, error) {
	return s.Get(ctx, resource.Selection{Resource: of.Resource}, of.Namespace, of.Name)
}

func (s *site) Controller(ctx context.Context, of lineage.Reference, isNeeded bool) (string, error) {
	if !isNeeded {
		return "", nil
	}
	return s.Owner(ctx, of, policy.OwnerKeys{})
}

// Call never answers one that is named slow.
func (s *site) Call(ctx context.Context, call *policy.Call, _ policy.Question) (string, error) {
	if call.Name == "slow" {
		<-ctx.Done()
	}
	return `"answered"`, ctx.Err()
}
