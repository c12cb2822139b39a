package engine

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// Concerns reports whether the policy could apply to some request in a namespace, or for it. Those namespaces get its copies.
// An error that [IsUnreadable] leaves the question open.
func (p *Policy) Concerns(ctx context.Context, namespace *jsontree.Node, cluster Cluster, now time.Time) (bool, error) {
	name, labels := namespace.At("metadata", "name"), pod.Labels(namespace)
	var within, itself bool
	for _, m := range p.Match {
		if !apiserver.Selects(&m.NamespaceSelector, labels) {
			continue
		}
		for _, target := range m.Targets {
			t, _ := target.Resource.Builtin()
			within = within || !t.ClusterScoped
			itself = itself || (t.Name() == resource.Namespaces && apiserver.Selects(&m.ObjectSelector, labels))
		}
	}
	request := &Request{Namespace: name.Str(), Options: Options{Now: now}, known: &knowledge{namespace: namespace}}
	request.Fields, request.Object = jsontree.Literal("{}"), jsontree.Literal("{}")
	request.Fields.Set("namespace", name)
	request.Object.Ensure("metadata").Set("namespace", name)
	if within {
		if applies, err := p.mayApply(ctx, request, cluster, []string{"metadata", "namespace"}); applies || IsUnreadable(err) {
			return applies, err
		}
	}
	if !itself {
		return false, nil
	}
	request.Resource, request.Object = resource.Namespaces, namespace
	return p.mayApply(ctx, request, cluster, []string{})
}

// mayApply is for a request of which only the namespace is known, and one path in the object.
func (p *Policy) mayApply(ctx context.Context, request *Request, cluster Cluster, known []string) (bool, error) {
	r := p.newRun(ctx, request, cluster, Turn{})
	r.vars.Known = map[string][]string{expr.Object: known, expr.Request: {"namespace"}}
	r.declare()
	spared := sets.New[string]()
	for i, e := range p.Exempt {
		// One for some users or objects leaves others, whose Pods need the copy.
		if e.ObjectSelector != nil && request.Resource != resource.Namespaces {
			continue
		}
		if exempt, err := r.isExemptBy(&p.Exempt[i]); err != nil || (exempt && e.Rules == nil) {
			return false, err
		} else if exempt {
			spared.Insert(e.Rules...)
		}
	}
	if len(spared) > 0 && spared.HasAll(p.RuleNames...) {
		return false, nil
	}
	return r.policyApplies()
}
