package webhook

import (
	"fmt"

	"graft.sh/graft/internal/engine"
)

// record counts what each rule came to and, if asked to, logs it.
func (h *Handler) record(c *call, request *engine.Request) {
	for _, report := range c.reports {
		name := report.Policy.Name
		for _, result := range report.AllResults() {
			h.Metrics.countRule(name, result, request.DryRun())
			// A rule's message can quote the object, so it stays out of the log.
			if h.LogDecisions && result.Outcome != engine.Passed {
				h.Log.Info("Decision", "policy", name, "rule", result.Rule, "result", string(result.Outcome), "user", request.User(),
					"operation", string(request.Operation), "resource", request.Resource.String(),
					"namespace", request.Namespace, "name", fmt.Sprintf("%.253s", request.Name()), "dryRun", request.DryRun())
			}
		}
	}
}
