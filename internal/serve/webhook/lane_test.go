package webhook

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestAFloodDelaysItsOwnNamespaceFirst(t *testing.T) {
	// Each review takes a second. The flood has a hundred waiting as the other comes.
	for _, c := range []struct {
		flood, other int
		want         time.Duration
	}{{10, 10, 0}, {10, 100, time.Second}, {100, 10, time.Second}, {100, 100, time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			l := newLane(100)
			for range 100 {
				go func() {
					if l.acquire(t.Context(), "flood", c.flood) {
						time.Sleep(time.Second)
						l.release("flood", c.flood)
					}
				}()
			}
			synctest.Wait()
			start := time.Now()
			if !l.acquire(t.Context(), "other", c.other) || time.Since(start) > c.want {
				t.Errorf("%+v: it waited for %s", c, time.Since(start))
			}
			l.release("other", c.other)
			time.Sleep(time.Hour)
			if synctest.Wait(); l.used != 0 || len(l.held)+len(l.waiting) > 0 {
				t.Errorf("%+v: the lane is left as %+v", c, l)
			}
		})
	}
}

func TestWhatRulesLookUpIsChargedAndNoTwoReviewsWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, half := newBudget(shares), shares.Trees/nodeSize/2
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		accounts := make([]*account, 3)
		for i := range accounts {
			accounts[i] = &account{budget: b, namespace: fmt.Sprint(i)}
		}
		if err := errors.Join(accounts[0].charge(ctx, half), accounts[1].charge(ctx, half), accounts[0].charge(ctx, half)); err != nil {
			t.Fatal(err)
		}
		time.AfterFunc(time.Second, accounts[0].release)
		if start := time.Now(); accounts[1].charge(ctx, half) != nil || time.Since(start) != time.Second {
			t.Errorf("the second waited for %s", time.Since(start))
		}
		if err := accounts[2].charge(ctx, 2*half); !errors.Is(err, errBusy) {
			t.Errorf("one too many gets %v", err)
		}
		if err := accounts[2].charge(ctx, 1); err != nil {
			t.Errorf("a charge that failed is held against the next policy: %v", err)
		}
	})
}

func TestReviewsGrowSideBySideWhileThereIsRoom(t *testing.T) {
	b := newBudget(shares)
	ended, cancel := context.WithCancel(t.Context())
	cancel() // none may wait
	for range 5 {
		a := &account{budget: b}
		if err := errors.Join(a.charge(ended, 3*fewValues), a.charge(ended, 3*fewValues)); err != nil {
			t.Fatal(err)
		}
	}
}
