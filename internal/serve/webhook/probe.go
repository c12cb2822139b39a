package webhook

import (
	"context"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/copies"
	"graft.sh/graft/internal/serve/policystore"
)

// answerDryRun answers graft status.
func (h *Handler) answerDryRun(context.Context, *call, *engine.Request) (admit.Answer, error) {
	warnings := []string{policy.ProbeAnswer + h.Replica}
	if err := h.Policies.Unsaved(); err != nil {
		warnings = append(warnings, policy.ProbeUnsaved+err.Error())
	}
	// Only a replica can know of these. An answer has room for few, so the graver come first.
	var notes []string
	for _, problem := range h.Policies.Resolution().Problems {
		switch problem.Kind {
		case policystore.CannotRun:
			warnings = append(warnings, policy.ProbeProblem+problem.Message)
		case policystore.ReadsLive:
			notes = append(notes, policy.ProbeNote+problem.Message)
		}
	}
	report := h.Copies()
	if report.Pending {
		warnings = append(warnings, policy.ProbePending+"some copies are yet to be written or removed")
	}
	for _, problem := range report.Problems {
		// The rules work without the copies, and a namespace's owner could cause most of these.
		if message := problem.Policy + ": " + problem.Message; problem.Reason == copies.NoPermission {
			warnings = append(warnings, policy.ProbeProblem+message)
		} else {
			notes = append(notes, policy.ProbeNote+"warning: "+message)
		}
	}
	return admit.Answer{Warnings: append(warnings, notes...)}, nil
}
