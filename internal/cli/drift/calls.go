package drift

import (
	"context"
	"errors"
	"fmt"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/caches"
	"graft.sh/graft/pkg/mutate"
)

const maxTimeouts = 5

// An impatientCluster gives up on an endpoint that stays silent. From outside the
// cluster one may be behind a firewall, and would cost its timeout for each object.
type impatientCluster struct {
	mutate.Cluster
	timeouts map[*policy.Call]int // in a row
}

func (c *impatientCluster) Call(ctx context.Context, call *policy.Call, q policy.Question) (string, error) {
	if c.timeouts[call] == maxTimeouts {
		return "", fmt.Errorf("not tried, after %d timeouts in a row", maxTimeouts)
	}
	answer, err := c.Cluster.Call(ctx, call, q)
	if errors.Is(err, caches.ErrNoAnswer) {
		c.timeouts[call]++
	} else {
		c.timeouts[call] = 0
	}
	return answer, err
}
