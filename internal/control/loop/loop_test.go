package loop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A worker is a running Loop whose steps fail with err. Time is that of a synctest bubble.
type worker struct {
	*Loop
	steps, errorsLogged atomic.Int64
	due                 atomic.Bool
	err                 atomic.Pointer[error]
}

func startWorker(t *testing.T, err error) *worker {
	w := &worker{Loop: New()}
	w.err.Store(&err)
	log := funcr.New(func(_, line string) {
		if strings.Contains(line, `"error"=`) {
			w.errorsLogged.Add(1)
		}
	}, funcr.Options{})
	go w.Run(logr.NewContext(t.Context(), log), time.Second, w.due.Load, func(context.Context) error {
		w.steps.Add(1)
		return *w.err.Load()
	})
	synctest.Wait()
	return w
}

// stepsIn counts the steps of a stretch of time.
func (w *worker) stepsIn(length time.Duration) int64 {
	before := w.steps.Load()
	time.Sleep(length)
	synctest.Wait()
	return w.steps.Load() - before
}

func TestALoopStepsAtItsStartWhenPokedAndWhenDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startWorker(t, nil)
		if idle := w.stepsIn(time.Hour); idle != 0 || w.steps.Load() != 1 {
			t.Errorf("with no reason it took %d steps", w.steps.Load())
		}
		w.Poke()
		synctest.Wait()
		if w.steps.Load() != 2 {
			t.Error("a poke brought no step")
		}
		w.due.Store(true)
		if got := w.stepsIn(10 * time.Second); got != 10 {
			t.Errorf("in ten ticks it took %d steps", got)
		}
	})
}

func TestAFailingStepIsRetriedEveryFewSecondsAndLoggedOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startWorker(t, errors.New("etcd is unwell"))
		w.due.Store(true) // which must not defeat the backoff
		w.stepsIn(30 * time.Second)
		if got := w.stepsIn(time.Minute); got < 19 || got > 31 || w.errorsLogged.Load() != 2 {
			t.Errorf("in a minute it took %d steps; %d errors are logged in all", got, w.errorsLogged.Load())
		}
		w.due.Store(false)
		w.err.Store(new(error))
		if got := w.stepsIn(time.Hour); got != 1 {
			t.Errorf("once it worked it took %d steps", got)
		}
	})
}

func TestWaitingAndLosingARaceAreRetriedInSilence(t *testing.T) {
	for _, err := range []error{fmt.Errorf("%w for a CA", ErrNotYet), apierrors.NewConflict(schema.GroupResource{}, "", nil)} {
		synctest.Test(t, func(t *testing.T) {
			w := startWorker(t, err)
			if w.stepsIn(time.Minute) == 0 || w.errorsLogged.Load() > 0 {
				t.Errorf("%v took %d steps and logged %d errors", err, w.steps.Load(), w.errorsLogged.Load())
			}
		})
	}
}

func TestAStepThatHangsIsEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		start := time.Now()
		New().Run(ctx, time.Second, func() bool { return false }, func(step context.Context) error {
			<-step.Done()
			stop()
			return nil
		})
		if took := time.Since(start); took != StepTimeout {
			t.Errorf("it ended after %s", took)
		}
	})
}

func TestALatchStaysOpenOnceItHasPassed(t *testing.T) {
	failure := errors.New("not yet")
	check := Latch(func() error { return failure })
	if check() == nil {
		t.Error("it passes at once")
	}
	failure = nil
	passed := check()
	failure = errors.New("broken again")
	if err := cmp.Or(passed, check()); err != nil {
		t.Error(err)
	}
}
