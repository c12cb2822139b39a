package copies

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/caches"
)

func named(name string) *engine.Policy { return &engine.Policy{Spec: policy.Spec{Name: name}} }

func TestOnlyWhatGraftMadeIsEverTouched(t *testing.T) {
	source, current := sighting{uid: "1", digest: [32]byte{1}}, sighting{uid: "2", digest: [32]byte{1}, madeFor: "a"}
	stale, users, restored := sighting{uid: "2", madeFor: "a"}, sighting{uid: "2"}, sighting{uid: "2", marked: true}
	immutable := sighting{uid: "2", madeFor: "a", immutable: true}
	held, dying := immutable, stale
	held.finalized, dying.finalized, dying.terminating = true, true, true
	wanted, open := wish{wanting: []string{"a"}}, wish{answer: answer{open: true}}
	for name, c := range map[string]struct {
		situation
		want verb
	}{
		"missing":                           {situation{wish: wanted, source: source}, write},
		"current":                           {situation{wish: wanted, source: source, found: current}, leave},
		"stale":                             {situation{wish: wanted, source: source, found: stale}, write},
		"as near as a write can bring it":   {situation{wish: wanted, source: source, found: stale, settled: true}, leave},
		"stale and immutable":               {situation{wish: wanted, source: source, found: immutable}, replace},
		"immutable, with a finalizer":       {situation{wish: wanted, source: source, found: held}, await},
		"stale while it is deleted":         {situation{wish: wanted, source: source, found: dying}, write},
		"the user's":                        {situation{wish: wanted, source: source, found: users}, yield},
		"the user's, and not wanted":        {situation{source: source, found: users}, leave},
		"the user's, and withdrawn":         {situation{wish: wanted, withdrawn: true, found: users}, leave},
		"restored":                          {situation{wish: wanted, source: source, found: restored}, adopt},
		"restored, and not wanted":          {situation{source: source, found: restored}, leave},
		"restored, and withdrawn":           {situation{wish: wanted, withdrawn: true, found: restored}, remove},
		"restored elsewhere, and withdrawn": {situation{withdrawn: true, found: restored}, leave},
		"no longer matching":                {situation{found: current}, remove},
		"perhaps no longer matching":        {situation{wish: open, source: source, found: stale}, leave},
		"perhaps matching":                  {situation{wish: open, source: source}, leave},
		"withdrawn":                         {situation{wish: wanted, withdrawn: true, found: current}, remove},
		"withdrawn, whatever the wish":      {situation{wish: open, withdrawn: true, found: current}, remove},
		"withdrawn, and held":               {situation{wish: wanted, withdrawn: true, found: dying}, await},
		"its source is gone":                {situation{wish: wanted, found: stale}, leave},
		"its policy is gone":                {situation{source: source, found: sighting{uid: "2", madeFor: "gone"}}, leave},
		"another policy takes it over":      {situation{wish: wish{wanting: []string{"b"}}, source: source, found: current}, write},
		"a namespace on its way out":        {situation{wish: wanted, source: source, namespace: caches.Namespace{Terminating: true}}, leave},
	} {
		c.demand = demand{named("a"), named("b")}
		if got, _ := c.decide(); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestTheLanesBoundWhatIsUnderWay(t *testing.T) {
	for _, c := range []struct {
		slow       bool
		size, want int
	}{{false, 1, batch}, {true, 1, slowTasks}, {false, laneBytes / 3, 3}, {true, laneBytes / 2, 2}, {false, 2 * laneBytes, 1}} {
		tasks := make([]task, 100)
		for i := range tasks {
			if tasks[i].source.size = c.size; c.slow {
				tasks[i].timeouts = quickTries
			}
		}
		full := lanes{slow: lane{slowTasks, laneBytes}}
		if got := len(firstBatch(tasks, lanes{})); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		} else if got = len(firstBatch(tasks, full)); (got == 0) != c.slow {
			t.Errorf("%+v: got %d beside a full slow lane", c, got)
		}
	}
}

func TestAPolicyIsAskedAgainOnlyIfItsAnswerMayHaveChanged(t *testing.T) {
	steady, fickle := named("steady"), named("fickle")
	fickle.Exempt = []policy.Exemption{{Until: time.Unix(1, 0)}}
	asked, last := map[*engine.Policy]int{}, &poll{}
	survey := func(at time.Duration, version string) {
		last = &poll{earlier: last.answers, answers: map[question]remembered{}, now: time.Unix(1, 0).Add(at)}
		last.ask = func(p *engine.Policy, _ caches.Namespace) answer { asked[p]++; return answer{} }
		for _, p := range []*engine.Policy{steady, fickle, steady, fickle} {
			last.answer(p, caches.Namespace{Name: "a", Version: version, JSON: "{}"})
		}
	}
	survey(0, "1")
	survey(answerLife-1, "1")
	survey(answerLife, "1")
	survey(answerLife, "2")
	if asked[steady] != 2 || asked[fickle] != 3 || !last.due.Equal(last.now.Add(answerLife)) {
		t.Errorf("they were asked %d and %d times, and the next survey is at %s", asked[steady], asked[fickle], last.due)
	}
}

func TestANewNamespaceGoesBeforeAThousandOthers(t *testing.T) {
	tasks := make([]task, 1000)
	tasks = append(tasks, task{situation: situation{namespace: caches.Namespace{Name: "new", Created: time.Unix(1, 0)}}})
	if first := firstBatch(tasks, lanes{}); len(first) != batch || first[0].namespace.Name != "new" {
		t.Errorf("the batch has %d, and starts with %+v", len(first), first[0].namespace)
	}
}

func TestACopyThatKeepsBeingUndoneIsWrittenOnceAMinute(t *testing.T) {
	f, now, writes := &follower{attempts: map[string]attempt{}}, time.Unix(0, 0), 0
	s := situation{source: sighting{uid: "1", digest: [32]byte{1}}, found: sighting{uid: "2"}}
	for second := range 170 {
		now, s.found.version = now.Add(time.Second), strconv.Itoa(second)
		if a, isLatest := f.latest(s); !isLatest || !now.Before(a.retry) {
			f.note(outcome{task: task{situation: s}, result: result{sighting: s.found}}, now)
			writes++
		}
	}
	if a, _ := f.latest(s); writes != maxRewrites+2 || !errors.Is(a.err, errUndone) {
		t.Errorf("got %d writes, and %v", writes, a.err)
	}
	s.source.digest[0]++
	if _, isLatest := f.latest(s); isLatest {
		t.Error("a changed source has to wait")
	}
}

func TestOneTimeoutDoesNotPutANamespaceInTheSlowLane(t *testing.T) {
	f := &follower{attempts: map[string]attempt{}}
	next := task{follower: f}
	for try, wantSlow := range []bool{false, true, true} {
		f.note(outcome{task: next, err: errSlow}, time.Now())
		if next.timeouts = f.attempts[""].timeouts; next.isSlow() != wantSlow {
			t.Errorf("after %d timeouts it is slow: %t", try+1, next.isSlow())
		}
	}
}
