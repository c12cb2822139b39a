package scan

import (
	"context"
	"errors"
	"fmt"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/caches"
)

const maxTimeouts = 5

// An impatientCluster stops calling an endpoint that keeps timing out. A scan usually runs
// outside the cluster, where a firewall may drop its calls, and it would otherwise wait out the
// timeout once for every object.
type impatientCluster struct {
	engine.Cluster
	timeouts map[*policy.Call]int // consecutive timeouts of each call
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

// Controller always reads it. Unlike a replica, a scan has seen no request that would tell it which selectors to suspect.
func (c *impatientCluster) Controller(ctx context.Context, of lineage.Reference, _ bool) (string, error) {
	return c.Cluster.Controller(ctx, of, true)
}
