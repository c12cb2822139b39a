package admit

import (
	"context"
	"slices"
	"time"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// A refusal of a workload's Pods shows only later, in the events of a ReplicaSet or a Job. So whoever applies the
// workload gets a warning.

func (v *validation) isForewarned() bool {
	return slices.ContainsFunc(v.turns, func(t *turn) bool {
		return slices.ContainsFunc(t.claims, func(c *Claim) bool { return c.purpose == forewarning })
	})
}

func (v *validation) forewarn() (warnings []string) {
	r := v.request
	// Nobody reads the warnings of a controller, or wants them again on each scaling.
	if pod.ControllerOf(r.Object) != nil || jsontree.Equal(pod.Template(r.Object), pod.Template(r.OldObject)) {
		return nil
	}
	// The request must not fail for the sake of a warning.
	ctx, cancel := v.ctx, func() {}
	if deadline, limited := ctx.Deadline(); limited {
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*3/4)
	}
	defer cancel()
	admission, _ := v.AdmitPodOf(ctx, r.Object, r.Namespace, !r.DryRun(), engine.Options{Now: r.Now, Charge: r.Charge})
	// A fault is not passed on: the real Pod may fare better.
	for _, denial := range admission.Denials() {
		warnings = append(warnings, "its Pods would be refused: "+denial)
	}
	for _, warning := range admission.judgements {
		warnings = append(warnings, "for its Pods: "+warning)
	}
	return warnings
}

// AdmitPodOf admits the Pod that a workload would create. It reports false for an object that creates none.
func (chain Chain) AdmitPodOf(
	ctx context.Context, workload *jsontree.Node, namespace string, stores bool, options engine.Options,
) (Admission, bool) {
	created := pod.CreatedBy(workload, namespace)
	if created == nil {
		return Admission{}, false
	}
	apiserver.Default(resource.Pods, created.Submitted)
	apiserver.AddDefaultTolerations(created.Submitted)
	return Chain{Set: chain.Set, Cluster: withOwners{chain.Cluster, []*jsontree.Node{workload, created.Via}}}.Admit(ctx, Submission{
		Resource: resource.Pods, Namespace: namespace, Object: created.Submitted.JSON(),
		User: created.Creator, Stores: stores, Options: options,
	}), true
}

// withOwners is a Cluster that also has the owners of a workload's Pod, which are not stored yet.
type withOwners struct {
	engine.Cluster
	owners []*jsontree.Node
}

func (c withOwners) find(of lineage.Reference) *jsontree.Node {
	t, _ := of.Resource.Builtin()
	for _, owner := range c.owners {
		if of.UID == "" && owner != nil && owner.Get("kind").Str() == t.Kind && owner.At("metadata", "name").Str() == of.Name {
			return owner
		}
	}
	return nil
}

func (c withOwners) Owner(ctx context.Context, of lineage.Reference, keys policy.OwnerKeys) (string, error) {
	if owner := c.find(of); owner != nil {
		return owner.JSON(), nil
	}
	return c.Cluster.Owner(ctx, of, keys)
}

func (c withOwners) Controller(_ context.Context, of lineage.Reference, _ bool) (string, error) {
	return c.find(of).JSON(), nil
}
