package webhook

import (
	"context"
	"hash/crc32"
	"strconv"
	"strings"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
)

// A call is one request being served.
type call struct {
	// webhook is mutate, validate and so on. It is empty for an unknown path.
	webhook string
	policy.Route
	// only is the policy that the path names.
	only string
	// decide answers the review.
	decide func(*Handler, context.Context, *call, *engine.Request) (admit.Answer, error)
	// reports are those of the policies that ran.
	reports []*admit.Report
}

func route(path string) call {
	if r, ok := policy.ParseRoute(path); ok {
		return call{webhook: r.Phase, Route: r, decide: (*Handler).runChain}
	}
	if name := policy.NamedBy(path); name != "" {
		// The user's entry decides what a fault means, so it is told of each.
		phase, _, _ := strings.Cut(path[1:], "/")
		return call{webhook: phase, Route: policy.Route{Phase: phase, Silence: policy.Refuses}, only: name, decide: (*Handler).runChain}
	}
	switch path {
	case policy.CheckPath:
		return call{webhook: "check-policy", decide: (*Handler).checkPolicies}
	case policy.ProbePath:
		return call{webhook: "probe", decide: (*Handler).answerDryRun}
	default:
		return routeOfEarlierRelease(path)
	}
}

// routeOfEarlierRelease is for the entries of 0.2.0, which call this replica during an upgrade or a rollback. They are
// /shared/WEBHOOK/SILENCE/POLICY/..., /workloads/POLICY and /node-critical/PHASE.
func routeOfEarlierRelease(path string) call {
	// A path that names another policy is like another version.
	r := policy.Route{Version: strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(path))), 16)}
	switch parts := append(strings.SplitN(path, "/", 5), "", "", ""); {
	case parts[1] == "workloads", parts[1] == "shared" && parts[2] == "workloads":
		r.Phase, r.Silence = string(admit.Validating), policy.Allows
		return call{webhook: r.Phase, Route: r, decide: (*Handler).onlyWarn}
	case parts[1] == "shared":
		r.Phase, r.Silence = parts[2], policy.Silence(parts[3])
	case parts[1] == "node-critical":
		r.Phase, r.Silence = parts[2], policy.Critical
	}
	if _, valid := policy.ParseRoute(r.Path()); !valid {
		return call{}
	}
	return call{webhook: r.Phase, Route: r, decide: (*Handler).runChain}
}

func (h *Handler) onlyWarn(ctx context.Context, c *call, request *engine.Request) (admit.Answer, error) {
	answer, err := h.runChain(ctx, c, request)
	return admit.Answer{Warnings: answer.Warnings}, err
}
