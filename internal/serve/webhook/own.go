package webhook

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/serve/policystore"
	"graft.sh/graft/internal/simulate"
	"graft.sh/graft/pkg/mutate"
)

// These are the webhooks that look into Graft's own namespace.

// checkPolicies refuses a ConfigMap with a broken policy in it, or one that there is no room for.
func (h *Handler) checkPolicies(ctx context.Context, _ *call, request *mutate.Request) (mutate.Decision, error) {
	files, err := policyFiles(request.Object)
	if err != nil {
		return mutate.Decision{}, err
	}
	before, err := policyFiles(request.OldObject)
	if err != nil {
		return mutate.Decision{}, err
	}
	var decision mutate.Decision
	var refusals []string
	var all []*mutate.Policy
	for _, file := range files {
		policies, err := mutate.Load(file.String(), file.Text)
		unchanged := slices.ContainsFunc(before, func(old policystore.File) bool {
			return old.Key == file.Key && slices.Equal(old.Text, file.Text)
		})
		if err != nil && unchanged {
			// A file that was broken already must not block the repair of another in the
			// same ConfigMap, or the removal of a finalizer.
			decision.Warnings = append(decision.Warnings, err.Error())
		} else if err != nil {
			refusals = append(refusals, err.Error())
		}
		all = append(all, policies...)
		for _, p := range policies {
			decision.Warnings = slices.Concat(decision.Warnings, p.Warnings, simulate.TryBare(ctx, p), h.Advise(ctx, &p.Spec))
			holder, taken := h.Policies.Resolution().Saved[p.Name]
			if taken && holder.ConfigMap != file.ConfigMap {
				decision.Warnings = append(decision.Warnings, policystore.WaitingMessage(file, p.Name, holder))
			}
		}
	}
	if len(files) > 0 && !slices.EqualFunc(files, before, policystore.SameFile) {
		if err := h.Room.Check(h.Policies.Resolution().InForce, files[0].ConfigMap, all); err != nil {
			refusals = append(refusals, err.Error())
		}
	}
	decision.Denial = strings.Join(refusals, "; ")
	return decision, nil
}

func policyFiles(object *jsontree.Node) ([]policystore.File, error) {
	if object.At("metadata", "labels", policy.Label).Str() != "true" {
		return nil, nil
	}
	var configMap corev1.ConfigMap
	if err := json.Unmarshal(object.AppendJSON(nil), &configMap); err != nil {
		return nil, failf(http.StatusBadRequest, "the object is not a ConfigMap: %w", err)
	}
	return policystore.Files(configMap), nil
}

// answerDryRun answers graft status.
func (h *Handler) answerDryRun(context.Context, *call, *mutate.Request) (mutate.Decision, error) {
	warnings := []string{policy.ProbeAnswer + h.Replica}
	for _, problem := range h.Policies.Resolution().Problems {
		if problem.Kind == policystore.CannotRun { // only a replica can know
			warnings = append(warnings, policy.ProbeProblem+problem.Message)
		}
	}
	return mutate.Decision{Warnings: warnings}, nil
}
