package webhook

import (
	"context"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/policystore"
	"graft.sh/graft/pkg/mutate"
)

// answerDryRun answers graft status.
func (h *Handler) answerDryRun(context.Context, *call, *mutate.Request) (mutate.Decision, error) {
	warnings := []string{policy.ProbeAnswer + h.Replica}
	if err := h.Policies.Unsaved(); err != nil {
		warnings = append(warnings, policy.ProbeUnsaved+err.Error())
	}
	// Only a replica can know of these. An answer has room for few, so the graver come first.
	for _, kind := range []policystore.ProblemKind{policystore.CannotRun, policystore.ReadsLive} {
		prefix := policy.ProbeProblem
		if kind == policystore.ReadsLive {
			prefix = policy.ProbeNote
		}
		for _, problem := range h.Policies.Resolution().Problems {
			if problem.Kind == kind {
				warnings = append(warnings, prefix+problem.Message)
			}
		}
	}
	return mutate.Decision{Warnings: warnings}, nil
}
