package admit

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"graft.sh/graft/internal/engine"
)

// Patience is how long a policy or a call has, given its timeout. The API server rounds its own time up, and a
// fault that names the cause is worth more than its timeout.
func Patience(timeout time.Duration) time.Duration {
	const margin = 500 * time.Millisecond
	return max(timeout-margin, timeout/2)
}

// A Panic is a fault that is a bug in Graft.
type Panic struct{ Value, Stack string }

func (Panic) Error() string { return "an internal error in Graft; its log has the details" }

// run gives a policy its turn, within its own time.
func (c *call) run(t *turn, rules func(context.Context) (engine.Verdict, error)) (verdict engine.Verdict, err error) {
	start := time.Now()
	defer func() {
		if cause := recover(); cause != nil {
			verdict, err = engine.Verdict{}, fmt.Errorf("policy %q: %w", t.Policy.Name, Panic{fmt.Sprint(cause), string(debug.Stack())})
		}
		t.Took += time.Since(start)
	}()
	if t.unread != nil {
		return verdict, fmt.Errorf("policy %q: %w", t.Policy.Name, t.unread)
	}
	ctx := c.ctx
	if deadline, limited := ctx.Deadline(); limited {
		left := deadline.Sub(start)
		if share := min(c.shareOf(t, left), Patience(t.timeout)); share < left {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, share)
			defer cancel()
		}
	}
	return rules(ctx)
}

// shareOf keeps back some of the time that is left from a policy whose fault is ignored, so that the others still run.
func (c *call) shareOf(t *turn, left time.Duration) time.Duration {
	if t.failsClosed || len(c.turns) == 1 {
		return left
	}
	for i := len(c.turns) - 1; c.turns[i] != t && t.Policy.Calls != nil; i-- {
		if c.turns[i].Policy.Calls != nil && t.claims[0].Phase == Mutating {
			return left / 2
		}
	}
	return left * 7 / 8
}

// note adds what a turn came to, and reports whether that refuses the request.
func (c *call) note(t *turn, verdict engine.Verdict, fault error) (refuses bool) {
	c.result.warn(verdict.Warnings...)
	t.add(verdict.Results)
	t.Fault, t.Denial = fault, verdict.Denial
	if fault != nil && t.failsClosed {
		c.result.Fault = cmp.Or(c.result.Fault, fault)
	}
	return t.Denial != "" || (fault != nil && t.failsClosed)
}

func (c *call) finish() Result {
	c.result.Reports = make([]*Report, 0, len(c.turns))
	for _, t := range c.turns {
		if t.matched {
			t.Ignored = t.Fault != nil && !t.failsClosed
			c.result.Reports = append(c.result.Reports, &t.Report)
		}
	}
	return c.result
}
