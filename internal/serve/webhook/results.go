package webhook

import (
	"fmt"

	"graft.sh/graft/pkg/mutate"
)

// record counts what each rule of a policy came to and, if asked to, logs it.
func (h *Handler) record(c *call, request *mutate.Request, decision *mutate.Decision, fault error) {
	results := decision.Results
	if rule := mutate.FailedRule(fault); rule != "" {
		results = []mutate.Result{{Rule: rule, Outcome: mutate.Faulted}}
	}
	for _, result := range results {
		h.Metrics.countRule(c.name, result, request.DryRun())
		// A rule's message can quote the object, so it stays out of the log.
		if h.LogDecisions && result.Outcome != mutate.Passed {
			h.Log.Info("Decision", "policy", c.name, "rule", result.Rule, "result", string(result.Outcome), "user", request.User(),
				"operation", string(request.Operation), "resource", request.Resource.String(),
				"namespace", request.Namespace, "name", fmt.Sprintf("%.253s", request.Name()), "dryRun", request.DryRun())
		}
	}
}
