package webhook

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/serve/handover"
	"graft.sh/graft/internal/simulate"
	"graft.sh/graft/pkg/mutate"
)

// find returns the policy that a call names, reading afresh if the roster says so.
func (h *Handler) find(ctx context.Context, c *call, asked handover.Call) (*mutate.Policy, error) {
	p, fits := h.Policies.Roster().Answer(asked)
	if !fits {
		if err := h.Policies.Refresh(ctx); err != nil {
			return nil, statusError{http.StatusServiceUnavailable, err}
		}
		p, _ = h.Policies.Roster().Answer(asked)
	}
	if p == nil {
		return nil, failf(http.StatusNotFound, "no policy named %.63q is in force", c.name)
	}
	c.known = true
	return p, nil
}

func (h *Handler) mutate(ctx context.Context, c *call, request *mutate.Request) (mutate.Decision, error) {
	p, err := h.find(ctx, c, handover.Call{Policy: c.name, Resource: request.Resource})
	if err != nil {
		return mutate.Decision{}, err
	}
	return p.Mutate(ctx, request, h.Cluster.For(&p.Spec))
}

func (h *Handler) validate(ctx context.Context, c *call, request *mutate.Request) (mutate.Decision, error) {
	p, err := h.find(ctx, c, handover.Call{Policy: c.name, Validating: true, Resource: request.Resource})
	if err != nil {
		return mutate.Decision{}, err
	}
	decision, err := p.Validate(ctx, request, h.Cluster.For(&p.Spec))
	if !allows(decision, err) {
		if other, ok := h.judgeAcrossVersions(ctx, c, p); ok {
			return other, nil
		}
	}
	return decision, err
}

// warnOfPods warns if a policy would refuse a workload's Pods. Otherwise the
// refusal shows only later, in the events of a ReplicaSet or Job.
func (h *Handler) warnOfPods(ctx context.Context, c *call, request *mutate.Request) (mutate.Decision, error) {
	p, err := h.find(ctx, c, handover.Call{Policy: c.name, Validating: true, Resource: resource.Pods})
	if err != nil {
		return mutate.Decision{}, err
	}
	created := pod.CreatedBy(request.Object, request.Namespace)
	// Nobody reads the warnings of a controller, or wants them again on each scaling.
	byController := slices.ContainsFunc(request.Object.At("metadata", "ownerReferences").Items(), func(owner *jsontree.Node) bool {
		return owner.Get("controller").True()
	})
	if created == nil || byController || jsontree.Equal(pod.Template(request.Object), pod.Template(request.OldObject)) {
		return mutate.Decision{}, nil
	}
	apiserver.Default(resource.Pods, created.Submitted)
	admission := simulate.Admission{
		Resource: resource.Pods, Namespace: request.Namespace, Object: created.Submitted.JSON(), User: created.Creator, Now: request.Now,
	}
	cluster := withOwners{h.Cluster, []*jsontree.Node{request.Object, created.Via}}
	// All policies mutate the Pod, and only this one judges it: the others have entries of their own.
	admission.Object = simulate.Mutate(ctx, h.Policies.Resolution().Policies(), cluster, admission).Object
	result := simulate.Validate(ctx, []*mutate.Policy{p}, cluster, admission)

	var decision mutate.Decision
	if result.Faults == nil { // the real Pod may fare better
		for _, refusal := range result.Refusals {
			decision.Warnings = append(decision.Warnings, "its Pods would be refused: "+refusal)
		}
	}
	for _, warning := range result.Warnings {
		decision.Warnings = append(decision.Warnings, fmt.Sprintf("for its Pods: %s", warning))
	}
	return decision, nil
}

// withOwners is a Cluster that also has the owners of a workload's Pod, which are not stored yet.
type withOwners struct {
	mutate.Lister
	owners []*jsontree.Node
}

func (c withOwners) Owner(ctx context.Context, of resource.Name, namespace, name, uid string) (string, error) {
	for _, owner := range c.owners {
		if uid == "" && owner.Get("kind").Str() == c.Kind(of) && owner.At("metadata", "name").Str() == name {
			return owner.JSON(), nil
		}
	}
	return c.Lister.Owner(ctx, of, namespace, name, uid)
}
