package admit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
)

// TryBare runs a policy on the barest objects that it matches. It returns a warning for each
// rule that faults there by reading a field that is absent.
func TryBare(ctx context.Context, p *engine.Policy) []string {
	// In this mode a fault is a warning, and the later rules still run.
	lenient := *p
	lenient.Warn = true
	// With no Cluster, a rule that asks it something fails for another reason, which is passed over.
	chain := Chain{Set: NewSet(&lenient), Cluster: engine.NoCluster{}, Only: &lenient}
	var found Result
	for _, m := range p.Match {
		for _, target := range m.Targets {
			of := target.Resource
			if !apiserver.CarriesParent(of) || of.Subresource != "" || !m.Covers(of, apiserver.Create) {
				continue
			}
			bare := Submission{Resource: of, Namespace: "default", Object: bareObject(of, &m.ObjectSelector)}
			for _, report := range chain.Admit(ctx, bare).Reports {
				for _, result := range report.Results {
					if advice := adviceFor(of, result.Cause); advice != "" {
						found.warn(fmt.Sprintf("policy %q, rule %q: %s", p.Name, result.Rule, advice))
					}
				}
			}
		}
	}
	return found.Warnings
}

// adviceFor is empty unless a fault comes from a key that the object may lack.
func adviceFor(of resource.Name, fault error) string {
	failure, failed := errors.AsType[expr.Failure](fault)
	if !failed {
		return ""
	}
	t, builtin := of.Builtin()
	// What a custom resource must have is not known, beyond its metadata.
	if key, isMissing := failure.MissingKey(); isMissing && (builtin || !strings.Contains(failure.String(), "object.spec")) {
		return advise(cmp.Or(t.Kind, "object"), key, failure.String())
	}
	return ""
}

// advise says how to read a key that an expression found to be absent.
func advise(kind, key, source string) string {
	if strings.Contains(source, "request."+key) && !strings.Contains(source, "request.subResource") {
		return fmt.Sprintf("it faults on every request, since request has no field %q", key)
	}
	advice := fmt.Sprintf("it faults on a %s that has no %q; ", kind, key)
	chain := regexp.MustCompile(`(\w[\w.?]*?)\.` + regexp.QuoteMeta(key) + `\b((?:\.\w+\b)*)(\(?)`).FindStringSubmatch(source)
	if chain == nil {
		return advice + "test for it with has(...)"
	}
	rest := chain[2]
	if chain[3] != "" { // the last name is a method's
		rest = rest[:max(strings.LastIndex(rest, "."), 0)]
	}
	return advice + fmt.Sprintf("write %s.?%s%s.orValue(...)", chain[1], key, strings.ReplaceAll(rest, ".", ".?"))
}

// bareObject returns an object with a name, one container if it needs one, and what a selector demands.
func bareObject(of resource.Name, selector *metav1.LabelSelector) string {
	t, _ := of.Builtin()
	object := jsontree.Literal(`{"metadata":{"name":"bare","namespace":"default"}}`)
	object.Set("apiVersion", jsontree.Text(t.GroupVersionResource().GroupVersion().String()))
	object.Set("kind", jsontree.Text(t.Kind))
	for key, value := range selector.MatchLabels {
		object.Ensure("metadata", "labels").Set(key, jsontree.Text(value))
	}
	for _, term := range selector.MatchExpressions {
		if term.Operator == metav1.LabelSelectorOpExists || term.Operator == metav1.LabelSelectorOpIn {
			object.Ensure("metadata", "labels").Set(term.Key, jsontree.Text(append(slices.Clip(term.Values), "")[0]))
		}
	}
	if shape.Of(of).Field("spec") != nil {
		object.Ensure("spec")
	}
	const template = `{"metadata":{"labels":{"app":"bare"}},"spec":{"containers":[{"name":"app","image":"app:1"}]}}`
	switch {
	case of == resource.Pods:
		object.Set("spec", jsontree.Literal(template).Get("spec"))
	case of.Resource == "cronjobs":
		object.Ensure("spec", "jobTemplate", "spec").Set("template", jsontree.Literal(template))
	case slices.Contains(resource.Workloads(), of):
		object.Get("spec").Set("template", jsontree.Literal(template))
	}
	apiserver.Default(of, object)
	return object.JSON()
}
