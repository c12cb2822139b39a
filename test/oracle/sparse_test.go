package oracle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
)

// The API server validates an object only after the webhooks have had it, so any field may be missing.
func TestNoRequestForAnIncompleteObjectMeetsABug(t *testing.T) {
	kinds, stock, changed := loadKinds(t), stockPolicies(t), 0
	for own := *seed; own < *seed+uint64(*cases)/4; own++ { //nolint:gosec // the number is positive
		random := rand.New(rand.NewPCG(own, 0))
		c := draw(t, kinds, random)
		policies := []*engine.Policy{c.policy}
		for _, i := range random.Perm(len(stock))[:6] {
			policies = append(policies, stock[i])
		}
		chain := admit.Chain{Set: admit.NewSet(policies...), Cluster: selectedNamespace{}, Records: own%2 == 0}
		for range 10 {
			for _, s := range c.incompleteRequests(random) {
				a := chain.Admit(t.Context(), s)
				ofPod, _ := chain.AdmitPodOf(t.Context(), jsontree.Literal(cmp.Or(s.Object, s.OldObject)), plain, false, engine.Options{})
				for _, report := range slices.Concat(a.Reports, ofPod.Reports) {
					if bug, ok := errors.AsType[admit.Panic](report.Fault); ok {
						t.Fatalf("seed %d: %v\nrule: %s\nrequest: %+v\n%s\n%s", own, report.Fault, c.rule.JSON(), s, bug.Value, bug.Stack)
					}
				}
				if a.Object != s.Object {
					changed++
				}
			}
		}
	}
	if changed < *cases {
		t.Errorf("only %d objects were changed, so little was tested", changed)
	}
}

// stockPolicies returns the ready-made policies, the recipes, and those that the other tests here use.
func stockPolicies(t *testing.T) (all []*engine.Policy) {
	var texts []string
	for _, folder := range []string{"config/policies", "examples/cookbook"} {
		for _, file := range rig.Try(filepath.Glob(rig.Path(t, folder+"/*/policy.yaml"))).Must(t) {
			texts = append(texts, string(rig.Try(os.ReadFile(file)).Must(t)))
		}
	}
	const head = "apiVersion: graft.sh/v1\nkind: Policy\nname: stock-%d\n%s"
	for text := range strings.SplitSeq(rig.Read(t, "test/oracle/testdata/export.yaml"), "\n---\n") {
		texts = append(texts, fmt.Sprintf(head, len(texts), text))
	}
	for _, rule := range readSamples(t, "chain.yaml") {
		rule.Set("name", jsontree.Text("r"))
		texts = append(texts, fmt.Sprintf(head, len(texts), "match: [{resources: [pods]}]\nrules: ["+rule.JSON()+"]"))
	}
	for _, text := range texts {
		all = append(all, rig.Try(engine.Load("p.yaml", []byte(text))).Must(t)...)
	}
	return all
}

// incompleteRequests returns each kind of request for the object, with random parts of it left out.
func (c *trial) incompleteRequests(random *rand.Rand) []admit.Submission {
	incomplete := func(object *jsontree.Node) string {
		object = object.Clone()
		for range random.IntN(4) {
			part := object.Get(pick(random, []string{"metadata", "spec", "spec", "spec"}))
			for len(part.Children()) > 0 && random.IntN(5) > 0 {
				part = pick(random, part.Children())
			}
			part.Remove()
		}
		apiserver.Default(c.kind.Name, object)
		return object.JSON()
	}
	stored := incomplete(c.control)
	requests := []admit.Submission{
		{Resource: c.kind.Name, Object: incomplete(c.written)},
		{Resource: c.kind.Name, Object: incomplete(c.control), OldObject: stored},
		{Resource: c.kind.Name, OldObject: stored},
	}
	if c.kind.Name == resource.Pods {
		debugged := c.control.Clone()
		debugged.Get("spec").Set(pod.Ephemeral, jsontree.Literal(debugContainer).At("spec", pod.Ephemeral))
		for _, part := range []string{"ephemeralcontainers", "resize", "status"} {
			of := resource.Name{Resource: "pods", Subresource: part}
			requests = append(requests, admit.Submission{Resource: of, Object: incomplete(debugged), OldObject: stored})
		}
	}
	for i := range requests {
		requests[i].Namespace, requests[i].User = plain, "ann"
	}
	return requests
}

// selectedNamespace is a cluster with only namespaces, which have the labels that the ready-made policies select by.
type selectedNamespace struct{ engine.NoCluster }

func (selectedNamespace) Get(_ context.Context, in resource.Selection, _, name string) (string, error) {
	if in.Resource != resource.Namespaces {
		return "", nil
	}
	return fmt.Sprintf(`{"metadata":{"name":%q,"labels":{"tenant":"acme","tier":"production","company-network":"true",
		"pod-security.kubernetes.io/enforce":"restricted"}}}`, name), nil
}
