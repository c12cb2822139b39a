package webhook

import (
	"context"
	"time"

	"graft.sh/graft/pkg/mutate"
)

// A write is mutated and validated in two calls, and a policy can change between
// them, or differ between the replicas that get them. A requirement could then
// meet an object that its own version never had the chance to mend.

// judgeAcrossVersions is for a review that p does not allow. It returns the
// decision of another version that does, if that may be the one that mutated.
func (h *Handler) judgeAcrossVersions(ctx context.Context, c *call, p *mutate.Policy) (mutate.Decision, bool) {
	if !p.Mutates || !h.wouldMend(ctx, c, p) {
		return mutate.Decision{}, false
	}
	// Half of the request's time is kept for the answer.
	deadline, _ := ctx.Deadline()
	patience, cancel := context.WithTimeout(ctx, time.Until(deadline)/2)
	defer cancel()
	_ = h.Policies.Refresh(patience) // failing that, the known versions decide

	for _, version := range h.Policies.Roster().Judges(c.name, h.Clock.Now()) {
		if version == nil {
			return mutate.Decision{}, true
		}
		if version == p {
			continue
		}
		if request, err := mutate.ParseReview(c.body); err == nil {
			if decision, err := version.Validate(ctx, request, h.Cluster.For(&version.Spec)); allows(decision, err) {
				return decision, true
			}
		}
	}
	return mutate.Decision{}, false
}

// wouldMend reports whether p's own mutations would make it allow the object.
func (h *Handler) wouldMend(ctx context.Context, c *call, p *mutate.Policy) bool {
	request, err := mutate.ParseReview(c.body)
	if err != nil {
		return false
	}
	decision, err := p.Mutate(ctx, request, h.Cluster.For(&p.Spec))
	return err == nil && decision.Patch != nil && allows(p.Validate(ctx, request, h.Cluster.For(&p.Spec)))
}

func allows(decision mutate.Decision, err error) bool { return err == nil && decision.Denial == "" }
