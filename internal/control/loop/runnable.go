package loop

import (
	"context"
	"sync/atomic"
)

// Everywhere is a manager.Runnable for every replica, leader or not.
type Everywhere func(context.Context)

// Start runs until ctx ends.
func (run Everywhere) Start(ctx context.Context) error {
	run(ctx)
	return nil
}

// NeedLeaderElection is false. Without it a runnable counts as leader-only.
func (Everywhere) NeedLeaderElection() bool { return false }

// Latch returns a check that passes for good once check has passed. What holds
// back a starting replica must not take all the running ones out at once.
func Latch(check func() error) func() error {
	var passed atomic.Bool
	return func() error {
		if passed.Load() {
			return nil
		}
		err := check()
		if err == nil {
			passed.Store(true)
		}
		return err
	}
}
