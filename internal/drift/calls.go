package drift

import (
	"context"
	"fmt"

	"graft.sh/graft/internal/policy"
	"graft.sh/graft/pkg/mutate"
)

const maxCallFailures = 5

// An impatientCluster gives up on an endpoint that keeps failing. From outside the
// cluster one may be behind a firewall, and would cost its timeout for each object.
type impatientCluster struct {
	mutate.Cluster
	failures map[*policy.Call][]error // since the last answer
}

func (c *impatientCluster) Call(ctx context.Context, call *policy.Call, body []byte, dryRun bool) (string, error) {
	if failures := c.failures[call]; len(failures) == maxCallFailures {
		return "", fmt.Errorf("not tried, after %d failures in a row: %w", maxCallFailures, failures[0])
	}
	answer, err := c.Cluster.Call(ctx, call, body, dryRun)
	if err != nil {
		c.failures[call] = append(c.failures[call], err)
	} else {
		delete(c.failures, call)
	}
	return answer, err
}
