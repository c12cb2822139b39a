package copies

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
)

// A task is a namespace in which the watches show a copy to need work.
type task struct {
	*follower
	situation
}

// A survey is what the watches show.
type survey struct {
	Report
	tasks []task
	// waiting is set if some task has to wait.
	waiting bool
}

func (c *Copier) survey(demands map[resource.Selection]demand, now time.Time) (s survey) {
	for _, source := range sortedSources(demands) {
		var problems []*Problem
		if f := c.followers[source]; f != nil {
			problems = c.surveySource(&s, f, demands[source], now)
		} else {
			const tooMany = "cannot copy %s/%s: all policies together may copy at most %d objects"
			problems = []*Problem{{Reason: Failed, Message: fmt.Sprintf(tooMany, source.Resource, source.Name, policy.MaxCopies)}}
		}
		for _, problem := range problems {
			problem.Policy = slices.Min(slices.Collect(maps.Keys(demands[source])))
			s.Problems = append(s.Problems, *problem)
		}
	}
	s.tasks = firstBatch(s.tasks)
	return s
}

func (c *Copier) surveySource(s *survey, f *follower, d demand, now time.Time) (problems []*Problem) {
	if problem := f.checkAccess(now); problem != nil {
		s.waiting = true
		return []*Problem{problem}
	}
	if err := c.namespaces.Err(); err != nil && !errors.Is(err, watch.ErrSyncing) {
		return []*Problem{f.problem(Failed, "%v", err)}
	} else if err != nil || f.mirror.Err() != nil {
		s.Pending = true
		return nil
	}
	source, _ := f.mirror.Get(c.Namespace, f.of.Name)
	if problem := f.checkSource(source, c.Secret); problem != nil {
		problems, source = append(problems, problem), sighting{}
	}
	var taken, failed []string
	var isForbidden bool
	attempts, isAlone := map[string]attempt{}, c.CheckAlone() == nil
	for _, n := range c.namespaces.Values() {
		here := situation{demand: d, namespace: n, excluded: c.Exclude.Has(n.name), source: source}
		here.found, _ = f.mirror.Get(n.name, f.of.Name)
		here.settled = f.isSettled(here)
		a, isLatest := f.latest(here)
		if (isLatest && a.before == here.found.version) || a.isRecent(here, now) || (here.settled && here.found.digest != source.digest) {
			attempts[n.name] = a
		}
		switch todo, _ := here.decide(); {
		case todo == leave:
			continue
		case todo == yield:
			taken = append(taken, n.name)
		case (isLatest && now.Before(a.retry)) || (todo == remove && !isAlone):
			s.waiting, s.Pending = true, s.Pending || a.err == nil
		default:
			s.tasks, s.Pending = append(s.tasks, task{f, here}), s.Pending || a.err == nil
			isForbidden = !f.forbiddenAt.IsZero() // until a write succeeds
		}
		if isLatest && a.err != nil {
			failed = append(failed, n.name)
		}
	}
	f.attempts = attempts
	if isForbidden {
		problems = append(problems, f.noPermission())
	}
	if taken != nil {
		problems = append(problems, f.problem(NameTaken, "Graft did not make the one in %s, and leaves that alone", listNames(taken)))
	}
	if failed != nil {
		problems = append(problems, f.problem(Failed, "it fails in %s: %v", listNames(failed), attempts[slices.Min(failed)].err))
	}
	return problems
}

// firstBatch puts the missing copies of the newest namespaces first, since Pods may be waiting for those.
// The rest come in a random order, so that replicas seldom take the same one.
func firstBatch(tasks []task) []task {
	rand.Shuffle(len(tasks), func(i, j int) { tasks[i], tasks[j] = tasks[j], tasks[i] })
	var newest time.Time
	for _, t := range tasks {
		if t.namespace.created.After(newest) {
			newest = t.namespace.created
		}
	}
	rank := func(t task) int {
		switch {
		case t.found.exists():
			return 2
		case t.namespace.created.Before(newest):
			return 1
		default:
			return 0
		}
	}
	slices.SortStableFunc(tasks, func(a, b task) int { return rank(a) - rank(b) })
	return tasks[:min(len(tasks), batch)]
}
