package policystore

import (
	"context"
	"fmt"
	"testing"
	"time"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine/policy"
)

const linger = 45 * time.Second

// A testReplica is a decider with its last decision, and a clock.
type testReplica struct {
	decider
	last   *decision
	roster *Roster
	now    time.Time
}

func newTestReplica(room Room) *testReplica {
	return &testReplica{
		decider: decider{
			library: library{compiler: NewCompiler(room)}, linger: linger, caches: warmCaches{},
			othersReady: func() bool { return false }, checkAlone: func() error { return nil },
		},
		last: &decision{}, roster: &Roster{Set: admit.NewSet()},
		now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
	}
}

// mustDecide takes the state to be written at once.
func (r *testReplica) mustDecide(t *testing.T, saved savedState, files ...File) *decision {
	t.Helper()
	d, err := r.decide(t.Context(), t.Context(), r.last, r.roster.held(), snapshot{saved: saved, files: files}, r.now)
	if err != nil {
		t.Fatal(err)
	}
	r.last, r.roster = new(*d), r.roster.advance(d, nil, r.now)
	r.last.stored = true
	return d
}

type warmCaches struct{}

func (warmCaches) Prepare(context.Context, []*policy.Spec) {}
func (warmCaches) Check(*policy.Spec) error                { return nil }
func (warmCaches) Overflow(*policy.Spec) error             { return nil }

func TestEachSetJudgesForTheOverlapAfterItIsReplaced(t *testing.T) {
	r := newTestReplica(roomy)
	judges := func(after time.Duration) (rules []string) {
		for set := range r.roster.Judges(r.now.Add(after)) {
			rules = append(rules, set.Find("x").RuleNames...)
		}
		return rules
	}
	if r.mustDecide(t, savedState{}, file("a", "one")); len(judges(0)) != 1 {
		t.Errorf("a restart opens a gap: the judges are %v", judges(0))
	}
	r.mustDecide(t, r.last.state, file("a", "two"))
	r.now = r.now.Add(time.Second)
	r.mustDecide(t, r.last.state, file("a", "three"))
	for after, want := range map[time.Duration]string{Overlap - time.Second: "[three two one]", Overlap: "[three two]", Overlap + 1: "[three]"} {
		if got := fmt.Sprint(judges(after)); got != want {
			t.Errorf("after %s the judges are %s, want %s", after, got, want)
		}
	}
}

func TestADeletedPolicyLeavesTheChainAndLingersEvenOnAReplicaThatStartsLater(t *testing.T) {
	first := newTestReplica(roomy)
	saved := first.mustDecide(t, first.mustDecide(t, savedState{}, file("a", "one")).state).state
	for after, lingers := range map[time.Duration]bool{0: true, linger - 1: true, linger: false, -time.Hour: false} {
		r := newTestReplica(roomy)
		r.now = r.now.Add(after)
		d := r.mustDecide(t, saved)
		if r.roster.Find("x") != nil || (r.roster.Deleted["x"] != nil) != lingers || d.stored != lingers || d.version != first.roster.Version {
			t.Errorf("after %s it has %v and %v, as version %s", after, r.roster.Policies(), r.roster.Deleted, d.version)
		}
	}
}

func TestAPolicyOutlastsItsConfigMapUntilItIsReplacedOrItsStayIsOver(t *testing.T) {
	const stay = 15 * time.Second
	start := func(after time.Duration) *testReplica {
		r := newTestReplica(roomy)
		r.stay, r.now = stay, r.now.Add(after)
		return r
	}
	first := start(0)
	before := first.mustDecide(t, savedState{}, file("a", "one"))
	pruned := first.mustDecide(t, before.state)
	if pruned.version != before.version || pruned.stored {
		t.Errorf("the version went from %s to %s, and the time is stored already: %v", before.version, pruned.version, pruned.stored)
	}
	for after, stays := range map[time.Duration]bool{0: true, stay - 1: true, stay: false, time.Hour: false} {
		r := start(after)
		if r.mustDecide(t, pruned.state); (r.roster.Find("x") != nil) != stays || (r.roster.Deleted["x"] != nil) == stays {
			t.Errorf("after %s it has %v and %v", after, r.roster.Policies(), r.roster.Deleted)
		}
	}
	replaced := first.mustDecide(t, pruned.state, file("b", "two"))
	if got := first.roster.Find("x").RuleNames; got[0] != "two" || len(replaced.state.deleted)+len(replaced.Problems) > 0 {
		t.Errorf("the rules are %v, with %v and %v", got, replaced.state.deleted, replaced.Problems)
	}
}

func TestADeletedPolicyDoesNotComeBackWhileTheStateCannotBeWritten(t *testing.T) {
	r := newTestReplica(roomy)
	r.stay = 15 * time.Second
	stored := r.mustDecide(t, savedState{}, file("a", "one")).state
	for second := range 120 {
		r.mustDecide(t, stored)
		if inForce := r.roster.Find("x") != nil; inForce != (second < 15) {
			t.Fatalf("after %d seconds, in force: %v", second, inForce)
		}
		r.last.stored, r.now = false, r.now.Add(time.Second)
	}
}

func TestAVersionNeverComesBack(t *testing.T) {
	r, seen := newTestReplica(roomy), map[string]bool{}
	for _, rule := range []string{"one", "two", "one", "two"} {
		seen[r.mustDecide(t, r.last.state, file("a", rule)).version] = true
	}
	if len(seen) != 4 {
		t.Errorf("the versions are %v", seen)
	}
}
