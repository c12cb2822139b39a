package copies

import (
	"context"
	"errors"
	"fmt"
	"time"

	"graft.sh/graft/internal/engine"
)

// A lane bounds the tasks that are under way. Each starts in the quick one, and moves to the slow one if it keeps running
// out of time there. So namespaces in which another webhook hangs hold up only each other.
type lane struct {
	tasks, bytes int
}

const (
	quickTasks, slowTasks = 64, 4
	// quickTries is more than one, so that a hiccup does not put a healthy namespace behind those that hang.
	quickTries = 2
	// laneBytes bounds the sources of one lane's tasks, of which it always takes one.
	laneBytes = 4 << 20
	// The API server gives a write 34 seconds.
	quickTimeout, slowTimeout = 2 * time.Second, 35 * time.Second
)

var errSlow = errors.New("the API server does not answer in time; another webhook may hang")

// lanes are the quick one and the slow one.
type lanes struct{ quick, slow lane }

func (l *lanes) of(t task) (_ *lane, limit int) {
	if t.isSlow() {
		return &l.slow, slowTasks
	}
	return &l.quick, quickTasks
}

// enter takes room for a task, if there is any.
func (l *lanes) enter(t task) bool {
	in, limit := l.of(t)
	if in.tasks > 0 && (in.tasks >= limit || in.bytes+t.source.size > laneBytes) {
		return false
	}
	in.tasks, in.bytes = in.tasks+1, in.bytes+t.source.size
	return true
}

func (l *lanes) exit(t task) {
	in, _ := l.of(t)
	in.tasks, in.bytes = in.tasks-1, in.bytes-t.source.size
}

// A result is what a write stored. It is altered if that lacks something of what was sent.
type result struct {
	sighting
	altered bool
}

// An outcome is how a task ended.
type outcome struct {
	task
	result result
	err    error
}

// start sets going those of some tasks that fresh reads show to be needed. They run until they end, or lifetime does.
func (c *Copier) start(ctx, lifetime context.Context, tasks []task) error {
	if len(tasks) == 0 {
		return nil
	}
	if err := c.Refresh(ctx); err != nil {
		return err
	}
	defer c.loop.Poke()
	demands, sources := demandsOf(c.copying()), map[*follower]*object{}
	for _, t := range tasks {
		if err := c.pace.Wait(ctx); err != nil {
			return err
		}
		if found, _ := t.mirror.Get(t.namespace.Name, t.of.Name); found != t.found {
			continue // another replica has done it
		}
		if sources[t.follower] == nil {
			source, err := t.readSource(ctx)
			if err != nil {
				t.note(outcome{task: t, err: err}, time.Now())
				continue
			}
			sources[t.follower] = source
		}
		if source := sources[t.follower]; c.lanes.enter(t) {
			t.busy.Insert(t.namespace.Name)
			c.workers.Go(func() {
				c.outcomes <- c.work(lifetime, t, demands[t.of], source)
				c.loop.Poke()
			})
		}
	}
	return nil
}

// collect takes note of the tasks that have ended.
func (c *Copier) collect(now time.Time) {
	for len(c.outcomes) > 0 {
		o := <-c.outcomes
		c.lanes.exit(o.task)
		o.busy.Delete(o.namespace.Name)
		o.note(o, now)
	}
}

// work does one task. It runs beside the loop, and touches nothing that belongs to that.
func (c *Copier) work(lifetime context.Context, t task, d demand, source *object) outcome {
	timeout := quickTimeout
	if t.isSlow() {
		timeout = slowTimeout
	}
	ctx, cancel := context.WithTimeout(lifetime, timeout)
	defer cancel()
	o, seen, start := outcome{task: t}, source.sighting(c.Namespace), time.Now()
	todo, copied, err := c.reconsider(ctx, t, d, source, seen)
	switch {
	case err != nil:
		o.err = err
	case todo == write:
		o.result, o.err = t.apply(ctx, copied, t.found)
	case todo == adopt:
		o.err = t.adopt(ctx, t.found)
	case todo == remove:
		o.err = t.remove(ctx, t.found)
	case todo == replace:
		if o.err = t.try(ctx, *copied); o.err == nil {
			o.result, o.err = t.replace(lifetime, copied, t.found)
		}
	}
	if o.err != nil && ctx.Err() != nil {
		o.err = errSlow
	} else if o.err != nil && time.Since(start) > quickTimeout { // the API server gave up first, and may name the webhook
		o.err = fmt.Errorf("%w: %w", errSlow, o.err)
	}
	if seen.digest != t.source.digest {
		o.result = result{} // it says nothing of the source that the watch shows
	}
	return o
}

// reconsider decides a task again, on what has just been read. It also returns the copy that is to be stored.
func (c *Copier) reconsider(ctx context.Context, t task, d demand, source *object, seen sighting) (verb, *object, error) {
	stored, err := c.readNamespace(ctx, t.namespace.Name)
	if err != nil || d == nil {
		return leave, nil, err
	}
	fresh, _ := t.situationOf(d, seen, c.Secret)
	fresh.namespace, fresh.found = stored, t.found
	fresh.wish = d.wish(func(p *engine.Policy) answer { return c.ask(ctx, p, fresh.namespace) })
	todo, madeFor := fresh.decide()
	if todo == leave && fresh.wish.open {
		return leave, nil, fmt.Errorf("it cannot be told whether a copy is wanted: %w", fresh.wish.fault)
	}
	return todo, source.copyTo(c.Namespace, stored.Name, madeFor), nil
}

// replace has a timeout of its own, since a copy that is gone must not wait in a lane.
func (c client) replace(lifetime context.Context, copied *object, seen sighting) (result, error) {
	ctx, cancel := context.WithTimeout(lifetime, 2*slowTimeout)
	defer cancel()
	if err := c.remove(ctx, seen); err != nil {
		return result{}, err
	}
	return c.apply(ctx, copied, sighting{})
}
