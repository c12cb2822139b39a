package webhook

import (
	"context"
	"strings"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/policystore"
)

// answerDryRun answers graft status.
func (h *Handler) answerDryRun(ctx context.Context, _ *call, request *engine.Request) (admit.Answer, error) {
	warnings := []string{policy.ProbeAnswer + h.Replica}
	if declaration := request.Object.At("metadata", "annotations", policy.ProbeSubject).Str(); declaration != "" {
		return admit.Answer{Warnings: append(warnings, h.FindingsOf(ctx, declaration)...)}, nil
	}
	if err := h.Policies.Unsaved(); err != nil {
		warnings = append(warnings, policy.ProbeUnsaved+err.Error())
	}
	findings := h.Findings(ctx)
	for _, problem := range h.Policies.Resolution().Problems {
		switch problem.Kind {
		case policystore.CannotRun:
			findings = append(findings, policy.ProbeProblem+problem.Message)
		case policystore.ReadsLive:
			findings = append(findings, policy.ProbeNote+problem.Message)
		}
	}
	// An answer has room for few, so the notes come last.
	var notes []string
	for _, finding := range findings {
		if strings.HasPrefix(finding, policy.ProbeNote) {
			notes = append(notes, finding)
		} else {
			warnings = append(warnings, finding)
		}
	}
	return admit.Answer{Warnings: append(warnings, notes...)}, nil
}
