package mutate

import (
	"cmp"
	"fmt"
	"slices"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
)

// guardsScale reports whether the policy sees a request only because it could break a rule for
// the workload that is being scaled.
func (p *Policy) guardsScale(of Resource) bool {
	return of.Subresource == "scale" && slices.ContainsFunc(p.Match, func(m policy.Match) bool { return slices.Contains(m.Guarded, of) })
}

// validateScale judges a scaling as the UPDATE of the workload that it amounts to.
func (r *run) validateScale() (Decision, error) {
	scale, parent := r.request, resource.Parent(r.request.Resource)
	stored, err := parseAnswer(r.cluster.Get(r.ctx, parent, scale.Namespace, scale.fields.Get("name").Str()))
	if err != nil {
		return Decision{}, fmt.Errorf("policy %q: reading the workload: %w", r.policy.Name, err)
	}
	if stored == nil {
		return Decision{}, nil // the API server will find that too
	}
	withReplicasOf := func(scale *jsontree.Node) *jsontree.Node {
		workload := stored.Clone()
		workload.Ensure("spec").Set("replicas", cmp.Or(scale.At("spec", "replicas"), jsontree.Literal("0")))
		return workload.Clone() // which has no edits, so the answer has no patch
	}
	update := *scale
	update.Resource, update.Object, update.OldObject = parent, withReplicasOf(scale.Object), withReplicasOf(scale.OldObject)
	update.fields = scale.fieldsOfParent()
	t, _ := parent.Builtin()
	update.fields.Set("kind", jsontree.Literal(fmt.Sprintf(`{"group":%q,"version":%q,"kind":%q}`, t.Group, t.Version, t.Kind)))

	r = r.policy.newRun(r.ctx, &update, r.cluster)
	// A Scale has no labels, so its entry has no objectSelector.
	if selected, err := r.selects(stored); err != nil || !selected {
		return Decision{}, err
	}
	return r.decide(r.policy.rules[scale.Resource], true)
}
