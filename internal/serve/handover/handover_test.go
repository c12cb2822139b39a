package handover

import (
	"slices"
	"testing"
	"time"

	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/pkg/mutate"
)

var (
	rules = Rules{Linger: 30 * time.Second}
	start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	call  = Call{Policy: "p", Resource: resource.Pods}
)

func version(t *testing.T) *mutate.Policy {
	policies, err := mutate.Load("p.yaml", []byte(`{apiVersion: graft.sh/v1, kind: Policy, name: p,
		match: [{resources: [pods]}], rules: [{name: r, remove: [metadata.labels.a]}]}`))
	if err != nil {
		t.Fatal(err)
	}
	return policies[0]
}

func inForce(p *mutate.Policy) View { return View{InForce: map[string]*mutate.Policy{"p": p}} }

func TestADeletedPolicyIsAnsweredUntilItsEntriesHaveBeenGoneForTheLingerTime(t *testing.T) {
	p, called := version(t), Entries{Policies: []string{"p"}}
	roster, now := rules.Advance(&Roster{}, inForce(p), start), start
	for _, step := range []struct {
		what          string
		after         time.Duration
		entries       Entries
		due, answered bool
	}{
		{"it is deleted", 0, called, false, true},
		{"its entry cannot be removed", time.Hour, called, false, true},
		{"the entries cannot be read", time.Hour, Entries{Unreadable: true}, false, true},
		{"its entry is removed", 0, Entries{}, true, true},
		{"its entry is put back", rules.Linger, called, true, true},
		{"its entry is removed again", time.Hour, Entries{}, true, true},
		{"an API server may still lag", rules.Linger, Entries{}, false, true},
		{"none may", time.Nanosecond, Entries{}, true, false},
		{"it is forgotten", time.Hour, called, false, false},
	} {
		now = now.Add(step.after)
		due := rules.Due(roster, step.entries, now)
		roster = rules.Advance(roster, View{Entries: step.entries}, now)
		answer, _ := roster.Answer(call)
		if due != step.due || (answer == p) != step.answered || (roster.Answered()["p"] == p) != step.answered {
			t.Errorf("when %s, due is %t and the answer is %v", step.what, due, answer)
		}
	}
}

func TestEachVersionJudgesForTheOverlapAfterItIsReplaced(t *testing.T) {
	first, second := version(t), version(t)
	roster := rules.Advance(&Roster{}, View{}, start)
	roster = rules.Advance(roster, inForce(first), start)
	roster = rules.Advance(roster, inForce(second), start.Add(time.Second))
	for after, want := range map[time.Duration][]*mutate.Policy{
		Overlap:                   {second, nil, first},
		Overlap + time.Second:     {second, first},
		Overlap + time.Second + 1: {second},
	} {
		if got := roster.Judges("p", start.Add(after)); !slices.Equal(got, want) {
			t.Errorf("after %s the judges are %v, want %v", after, got, want)
		}
	}
}

func TestARestartOpensNoGapInARequirement(t *testing.T) {
	p := version(t)
	if got := rules.Advance(&Roster{}, inForce(p), start).Judges("p", start); !slices.Equal(got, []*mutate.Policy{p}) {
		t.Errorf("the judges are %v", got)
	}
}

func TestACallThatTheKnownVersionCannotHaveRegisteredDoesNotFit(t *testing.T) {
	roster := rules.Advance(&Roster{}, inForce(version(t)), start)
	for c, want := range map[Call]bool{
		call: true,
		{Policy: "other", Resource: resource.Pods}:               false,
		{Policy: "p", Resource: resource.Secrets}:                false,
		{Policy: "p", Resource: resource.Pods, Validating: true}: false,
	} {
		if _, fits := roster.Answer(c); fits != want {
			t.Errorf("%+v: fits is %t", c, fits)
		}
	}
}

func TestOnlyTheFirstLoadHoldsBackTheEntries(t *testing.T) {
	roster := &Roster{}
	for i, step := range []struct{ loading, complete bool }{{true, false}, {true, false}, {false, true}, {true, true}} {
		roster = rules.Advance(roster, View{Loading: step.loading}, start)
		if roster.Complete() != step.complete {
			t.Errorf("at step %d complete is %t", i, !step.complete)
		}
	}
}

func TestMutatingEntriesComeFirstAndGoLast(t *testing.T) {
	if ValidatingFirst(1, 2) || ValidatingFirst(2, 2) || !ValidatingFirst(2, 1) {
		t.Error("a requirement could be in force without its mutation")
	}
}

func TestADeletedPolicyOutlastsAnyEntryThatMayStillBeWritten(t *testing.T) {
	rules, p := Rules{Linger: 30 * time.Second, Write: 15 * time.Second}, version(t)
	view := View{Deleted: map[string]Deletion{"p": {p, "first"}}, Entries: Entries{ReadAt: start}}
	roster, now := rules.Advance(&Roster{}, view, start), start.Add(time.Hour)
	if roster = rules.Advance(roster, view, now); roster.Answered()["p"] != p || !roster.NeedsEntries(view.Entries, now) {
		t.Fatal("it was let go on an old reading of the entries")
	}
	view.Entries.ReadAt = now
	roster, now = rules.Advance(roster, view, now), now.Add(rules.Linger+1)
	if rules.Advance(roster, view, now).Lingers("p") {
		t.Error("it was not let go")
	}
	view.Deleted["p"] = Deletion{p, "second"}
	if !rules.Advance(roster, view, now).Lingers("p") {
		t.Error("it was let go, although it came back and was deleted again meanwhile")
	}
}
