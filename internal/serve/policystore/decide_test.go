package policystore

import (
	"context"
	"testing"
	"time"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/handover"
)

var testRules = handover.Rules{Linger: 30 * time.Second, Write: 15 * time.Second}

// A testReplica is a decider with its last decision, and a clock.
type testReplica struct {
	decider
	last *decision
	now  time.Time
}

func newTestReplica(room Room) *testReplica {
	return &testReplica{
		decider: decider{
			library: library{compiler: NewCompiler(room)}, handover: testRules, caches: warmCaches{},
			othersReady: func() bool { return false }, checkAlone: func() error { return nil },
		},
		last: &decision{roster: &handover.Roster{}},
		now:  time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
	}
}

// mustDecide takes the state to be written at once.
func (r *testReplica) mustDecide(t *testing.T, saved savedState, files ...File) *decision {
	t.Helper()
	d, err := r.decide(t.Context(), t.Context(), r.last, snapshot{saved: saved, files: files}, handover.Entries{}, r.now)
	if err != nil {
		t.Fatal(err)
	}
	r.last = new(*d)
	r.last.stored = true
	return d
}

type warmCaches struct{ Caches }

func (warmCaches) Prepare(context.Context, []*policy.Spec) {}
func (warmCaches) Check(*policy.Spec) error                { return nil }
func (warmCaches) Overflow(*policy.Spec) error             { return nil }
