// Package loop runs a piece of work again whenever there is reason to.
package loop

import (
	"context"
	"errors"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// StepTimeout ends a step whose API server has gone silent.
	StepTimeout = 15 * time.Second
	firstRetry  = 10 * time.Millisecond
	// lastRetry is short, so that Graft catches up within seconds of an outage.
	lastRetry = 2 * time.Second
)

// A Loop runs one step at a time.
type Loop struct{ poked chan struct{} }

// New returns a Loop that will run its step once without being poked.
func New() *Loop {
	l := &Loop{poked: make(chan struct{}, 1)}
	l.Poke()
	return l
}

// Poke asks for a step. It never blocks, and pokes that pile up count as one.
func (l *Loop) Poke() {
	select {
	case l.poked <- struct{}{}:
	default:
	}
}

// Run calls step after each poke, after each failure, and whenever due says so.
// It asks due at every tick, in place of setting a timer for the next deadline:
// timers stop while a machine sleeps, and the wall clock does not.
func (l *Loop) Run(ctx context.Context, tick time.Duration, due func() bool, step func(context.Context) error) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	var (
		retry  <-chan time.Time
		delay  = firstRetry
		report Reporter
	)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if !due() || retry != nil {
				continue
			}
		case <-l.poked:
		case <-retry:
		}
		stepCtx, cancel := context.WithTimeout(ctx, StepTimeout)
		err := step(stepCtx)
		cancel()
		if err == nil {
			retry, delay = nil, firstRetry
		} else {
			retry, delay = time.After(wait.Jitter(delay, 0.5)), min(2*delay, lastRetry)
		}
		if !LostRace(err) && !errors.Is(err, ErrNotYet) {
			report.Report(ctx, err)
		}
	}
}

// ErrNotYet is for a step to wrap when it must be tried again, and nothing is wrong.
var ErrNotYet = errors.New("waiting")

// LostRace reports whether a write failed only because another writer came
// first, which is how replicas agree.
func LostRace(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// A Reporter logs a lasting failure once a minute, and its end.
type Reporter struct{ logged time.Time }

// Report takes the result of one attempt.
func (r *Reporter) Report(ctx context.Context, err error) {
	log := logr.FromContextOrDiscard(ctx)
	switch {
	case ctx.Err() != nil:
	case err == nil && !r.logged.IsZero():
		r.logged = time.Time{}
		log.Info("Recovered")
	case err != nil && time.Since(r.logged) > time.Minute:
		r.logged = time.Now()
		log.Error(err, "Failed; will keep trying")
	}
}
