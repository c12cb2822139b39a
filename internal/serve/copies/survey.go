package copies

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/display"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
)

// A task is a namespace in which the watches show a copy to need work.
type task struct {
	*follower
	situation
	// timeouts counts its tries in the quick lane, and delay is how long it has waited after failing.
	timeouts int
	delay    time.Duration
}

func (t task) isSlow() bool { return t.timeouts >= quickTries }

// A survey is what the watches show.
type survey struct {
	Report
	poll  *poll
	now   time.Time
	tasks []task
	// waiting is set if something has to wait for time to pass.
	waiting bool
}

func (c *Copier) survey(demands map[resource.Selection]demand, answers *poll, now time.Time) *survey {
	s := &survey{poll: answers, now: now}
	for _, source := range sortedSources(demands) {
		var problems []*Problem
		if f := c.followers[source]; f != nil {
			problems = c.surveySource(s, f, demands[source])
		} else {
			const tooMany = "cannot copy %s/%s: all policies together may copy at most %d objects"
			problems = []*Problem{{Reason: Failed, Message: fmt.Sprintf(tooMany, source.Resource, source.Name, policy.MaxCopies)}}
		}
		for _, problem := range problems {
			problem.Policy = demands[source][0].Name
			s.Problems = append(s.Problems, *problem)
		}
	}
	s.tasks = firstBatch(s.tasks, c.lanes)
	return s
}

func (c *Copier) surveySource(s *survey, f *follower, d demand) (problems []*Problem) {
	if problem := f.checkAccess(s.now); problem != nil {
		s.waiting = true
		return []*Problem{problem}
	}
	namespaces, err := c.Cluster.Namespaces()
	if err != nil && !errors.Is(err, watch.ErrSyncing) {
		return []*Problem{f.problem(Failed, "%v", err)}
	} else if err != nil || f.mirror.Err() != nil {
		s.Pending = true
		return nil
	}
	source, _ := f.mirror.Get(c.Namespace, f.of.Name)
	here, problem := f.situationOf(d, source, c.Secret)
	if problem != nil {
		problems = append(problems, problem)
	}
	r := round{survey: s, follower: f, isAlone: c.CheckAlone() == nil, kept: map[string]attempt{}, faults: map[string]error{}}
	for _, here.namespace = range namespaces {
		if here.namespace.Name != c.Namespace && !here.namespace.Terminating {
			here.wish = d.wish(func(p *engine.Policy) answer { return s.poll.answer(p, here.namespace) })
			here.found, _ = f.mirror.Get(here.namespace.Name, f.of.Name)
			here.settled = f.isSettled(here)
			r.visit(here)
		}
	}
	f.attempts = r.kept
	if !f.forbiddenAt.IsZero() && (r.todo != nil || f.busy.Len() > 0) { // until a write succeeds, one at a time is tried
		problems, r.todo = append(problems, f.noPermission()), r.todo[:min(len(r.todo), max(0, 1-f.busy.Len()))]
	}
	s.tasks = append(s.tasks, r.todo...)
	return append(problems, r.problems()...)
}

// A round is the part of a survey that is about one source.
type round struct {
	*survey
	*follower
	isAlone bool
	todo    []task
	// kept are the attempts that still matter.
	kept map[string]attempt
	// These name the namespaces that have a problem.
	taken, held, altered []string
	faults               map[string]error
}

func (r *round) visit(here situation) {
	name := here.namespace.Name
	a, isLatest := r.latest(here)
	isAskew := here.settled && here.found.digest != here.source.digest
	if (isLatest && a.before == here.found.version) || a.isRecent(here, r.now) || isAskew {
		r.kept[name] = a
	}
	if isAskew && a.altered {
		r.altered = append(r.altered, name)
	}
	if here.wish.wanting == nil && here.wish.fault != nil {
		r.faults[name] = here.wish.fault
	} else if here.wish.open && here.wish.fault == nil {
		r.Pending = true
	}
	if !isLatest {
		a = attempt{}
	}
	switch todo, _ := here.decide(); {
	case todo == leave:
		return
	case todo == yield:
		r.taken = append(r.taken, name)
		return
	case todo == await:
		r.held = append(r.held, name)
		return
	case r.busy.Has(name), r.now.Before(a.retry), todo == remove && !here.withdrawn && !r.isAlone:
	default:
		r.todo = append(r.todo, task{r.follower, here, a.timeouts, a.delay})
	}
	if r.waiting = true; a.hasFailed(r.now) {
		r.faults[name] = a.err
	} else {
		r.Pending = true
	}
}

func (r *round) problems() (problems []*Problem) {
	add := func(names []string, reason Reason, format string, more ...any) {
		if len(names) > 0 {
			problems = append(problems, r.problem(reason, format, append([]any{display.Some(names, 3)}, more...)...))
		}
	}
	add(r.taken, NameTaken, "Graft did not make the one in %s, and leaves that alone")
	add(r.held, Failed, "the one in %s is stale and has to be deleted, but a finalizer holds it")
	add(r.altered, Failed, "a webhook changes the one in %s, so it differs from the source")
	if failed := slices.Sorted(maps.Keys(r.faults)); len(failed) > 0 {
		add(failed, Failed, "it fails in %s: %v", r.faults[failed[0]])
	}
	return problems
}

// firstBatch returns the tasks to start, of those that the lanes have room for. The missing copies of the newest namespaces
// come first, since Pods may be waiting for those, and what keeps failing comes last. The rest are in a random order, so
// that replicas seldom take the same one.
func firstBatch(tasks []task, room lanes) (first []task) {
	rand.Shuffle(len(tasks), func(i, j int) { tasks[i], tasks[j] = tasks[j], tasks[i] })
	var newest time.Time
	for _, t := range tasks {
		if t.namespace.Created.After(newest) {
			newest = t.namespace.Created
		}
	}
	rank := func(t task) int {
		switch {
		case t.found.exists():
			return 2
		case t.namespace.Created.Before(newest):
			return 1
		default:
			return 0
		}
	}
	slices.SortStableFunc(tasks, func(a, b task) int { return cmp.Or(cmp.Compare(a.delay, b.delay), rank(a)-rank(b)) })
	for _, t := range tasks {
		if len(first) < batch && room.enter(t) {
			first = append(first, t)
		}
	}
	return first
}
