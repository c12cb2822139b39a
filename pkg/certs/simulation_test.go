//go:build !race

package certs

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/trust"
)

// A simulation harms a world, and holds it to the promise after every step. Only one of its
// Keepers runs at a time, so the race detector would add nothing but minutes.
type simulation struct {
	*world
	t *testing.T
	// harmsSecret and losesLedger allow faults beyond the crash of a replica.
	harmsSecret, losesLedger bool
	// givenUp is a target that has been blocked for too long to keep the promise for.
	givenUp target.Kind
	// absentAt is when each CA was last seen to be missing from a bundle.
	absentAt  map[string]time.Time
	checkedAt time.Time
	checked   int // writes
	view      trust.View
}

// simulate runs body once for each seed, on a world whose replicas are up.
func simulate(t *testing.T, seeds uint64, lifetime time.Duration, body func(s *simulation, seed uint64)) {
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			s := &simulation{world: newWorld(t, seed, lifetime), t: t, absentAt: map[string]time.Time{}}
			s.run(10*time.Second, 0)
			body(s, seed)
		})
	}
}

// run lets time pass, with a fault about once in every so many ticks.
func (s *simulation) run(length time.Duration, faultEvery int) {
	for end := s.Now().Add(length); s.Now().Before(end); s.SetTime(s.Now().Add(tick)) {
		if faultEvery > 0 && s.random.IntN(faultEvery) == 0 {
			s.fault()
		}
		for range 6 * len(s.replicas) {
			r := s.replicas[s.random.IntN(len(s.replicas))]
			r.step()
			if s.random.IntN(4) == 0 { // it has a goroutine of its own, and may come at any point of a sync
				_ = r.keeper.switchLeaf(context.Background()) // it has no handOver
			}
			s.check()
		}
	}
}

func (s *simulation) fault() {
	switch choice := s.random.IntN(10); {
	case choice < 4:
		// A Deployment keeps one replica ready. With none, there is no promise.
		if i := s.random.IntN(len(s.replicas)); s.replicas[i].MayBeReady() {
			s.replicas[i].kill()
			s.replicas[i] = s.start()
		}
	case !s.harmsSecret:
	case choice < 7:
		s.secret.set(nil)
		s.changed()
	case choice < 9 || !s.losesLedger:
		s.replaceSecret(s.minted[s.random.IntN(len(s.minted))]) // a backup
	default:
		// Its times go with it, so every CA in the bundle starts anew.
		s.ledger.set(nil)
		s.replacedAt = slices.Repeat([]time.Time{s.Now()}, len(s.bundles[target.Mutating].value)+1)
		s.changed()
	}
}

func (s *simulation) check() {
	now := s.Now()
	if !s.checkedAt.Equal(now) || s.checked != s.writes {
		s.checkedAt, s.checked, s.view.Bundles = now, s.writes, nil
		for kind, bundle := range s.bundles {
			if kind != s.givenUp {
				s.view.Bundles = append(s.view.Bundles, bundle.value)
			}
		}
		s.checkBundles(s.view, now)
	}
	for i, r := range s.replicas {
		serving := r.keeper.serving.Load()
		if serving == nil {
			continue
		}
		// An API server that lags holds any bundle of the last settle time.
		ca := serving.CA.Fingerprint
		if !s.view.Trusts(ca) || now.Sub(s.absentAt[ca]) < simulatedSettle || !serving.InDate(now) {
			s.t.Fatalf("at %s replica %d serves CA %s, which an API server may not trust", now.Format("04:05.0"), i, ca)
		}
	}
}

func (s *simulation) checkBundles(view trust.View, now time.Time) {
	for _, pair := range s.minted[1:] { // the first was there before any request
		if !view.Trusts(pair.CA.Fingerprint) {
			s.absentAt[pair.CA.Fingerprint] = now
		}
	}
	// Beyond those with the full grace, only the CAs of the last moments and those in use may stay.
	s.replacedAt = slices.DeleteFunc(s.replacedAt, func(at time.Time) bool { return now.Sub(at) > simulatedSettle+2*s.maxLag })
	for _, bundle := range view.Bundles {
		if len(bundle) > trust.MaxWithFullGrace+len(s.replicas)+len(s.replacedAt) {
			s.t.Fatalf("at %s a bundle has %d CAs", now.Format("04:05.0"), len(bundle))
		}
	}
}

// expectConverged holds a world that has been left in peace to one CA, and no more writes.
func (s *simulation) expectConverged() {
	writes := s.writes
	s.run(30*time.Second, 0)
	if s.writes != writes {
		s.t.Errorf("%d more writes after it should have settled", s.writes-writes)
	}
	for kind, bundle := range s.bundles {
		if want := []trust.CA{s.secret.value.CA}; kind != s.givenUp && !slices.Equal(bundle.value, want) {
			s.t.Errorf("the bundle of the %s is %v, want %v", kind, bundle.value, want)
		}
	}
	for i, r := range s.replicas {
		if err := r.keeper.Ready(); err != nil || r.keeper.serving.Load() != s.secret.value {
			s.t.Errorf("replica %d does not serve the Secret's leaf, or is not ready: %v", i, err)
		}
	}
}

func TestNoFaultMakesAReplicaServeWhatIsNotTrusted(t *testing.T) {
	simulate(t, 90, 10000*time.Hour, func(s *simulation, seed uint64) {
		s.harmsSecret, s.losesLedger = true, seed%2 == 0
		if seed%5 == 0 {
			delete(s.bundles, target.CRD) // one that is not installed holds nothing up
		}
		s.run(2*time.Minute, []int{8, 30, 90}[seed%3])
		s.run(time.Minute, 0)
		s.expectConverged()
	})
}

func TestNoReplicaServesPastExpiryThroughManyRenewals(t *testing.T) {
	simulate(t, 40, time.Minute, func(s *simulation, _ uint64) {
		s.run(5*time.Minute, 20)
		if len(s.minted) < 7 {
			s.t.Errorf("only %d CAs were made", len(s.minted))
		}
	})
}

func TestAReplicaWhoseWatchIsSilentStillFindsTheRenewal(t *testing.T) {
	simulate(t, 5, time.Minute, func(s *simulation, _ uint64) {
		silent := s.replicas[0]
		silent.deaf = true
		s.run(3*time.Minute, 0)
		if leaf := silent.keeper.serving.Load(); leaf == s.minted[0] {
			s.t.Error("it serves the first leaf")
		}
	})
}

func (s *simulation) expectReady() {
	for i, r := range s.replicas {
		if err := r.keeper.Ready(); err != nil {
			s.t.Errorf("replica %d: %v", i, err)
		}
	}
}

// block keeps the replicas from writing a target or, for odd seeds, from reading it.
func (s *simulation) block(kind target.Kind, seed uint64) {
	if seed%2 == 0 {
		s.unwritable = kind
	} else {
		s.unreadable = kind
	}
}

func TestABlockedTargetPutsOffANewCAButNotForEver(t *testing.T) {
	simulate(t, 8, 10000*time.Hour, func(s *simulation, seed uint64) {
		blocked := s.options.targets()[seed/2].Kind
		s.block(blocked, seed)
		s.mint()
		s.run(s.options.Settle+s.options.Grace/2, 0) // until then even the blocked one trusts every replica
		s.givenUp = blocked
		clear(s.absentAt)
		s.run(time.Minute, 0)
		s.expectConverged()
	})
}

func TestWithEveryTargetBlockedTheReplicasStayReadyOnTheOldCA(t *testing.T) {
	simulate(t, 4, 10000*time.Hour, func(s *simulation, seed uint64) {
		s.expectReady()
		s.block(everyKind, seed)
		s.mint()
		s.run(3*s.options.Grace, 0)
		s.expectReady()
		s.unreadable, s.unwritable = "", ""
		s.run(time.Minute, 0)
		s.expectConverged()
	})
}

func TestATargetThatIsUnblockedGetsItsSettleTime(t *testing.T) {
	simulate(t, 16, 10000*time.Hour, func(s *simulation, seed uint64) {
		s.block(s.options.targets()[seed/2%4].Kind, seed)
		s.mint()
		s.run(s.options.Settle+s.options.Grace/2-time.Second, 0)
		s.unreadable, s.unwritable = "", ""
		s.run(time.Minute, 20)
		s.run(10*time.Second, 0)
		s.expectConverged()
	})
}

func TestBundlesWithLittleRoomStillTakeEveryNewCA(t *testing.T) {
	simulate(t, 12, 10000*time.Hour, func(s *simulation, seed uint64) {
		s.room = 3
		caSize := len(s.minted[0].CA.PEM)
		s.padding = strings.Repeat("x", target.MaxSize-s.room*caSize-(&webhookconfig.Entry{}).Size()-2)
		for range 5 {
			s.mint()
			s.run(time.Duration(s.random.Int64N(int64(s.options.Settle))), 0)
			if seed%2 == 0 {
				s.mint()
			}
			// That is time for one CA to leave and the next to settle, and less than the grace period.
			s.run(3*s.options.Settle+s.maxLag, 0)
			if serving := s.replicas[0].keeper.serving.Load(); serving != s.secret.value {
				s.t.Fatalf("it serves CA %s, and the Secret has %s", serving.CA.Fingerprint, s.secret.value.CA.Fingerprint)
			}
		}
	})
}

func TestACAStaysTrustedForAsLongAsAStrangerServesIt(t *testing.T) {
	simulate(t, 8, 10000*time.Hour, func(s *simulation, _ uint64) {
		s.stranger = s.minted[0].CA.Fingerprint
		s.mint()
		s.run(4*s.options.Grace, 20)
		for kind, bundle := range s.bundles {
			if !slices.Contains(bundle.value, s.minted[0].CA) {
				s.t.Fatalf("the %s has lost the CA", kind)
			}
		}
		s.stranger = ""
		s.run(2*s.options.Grace, 0)
		s.expectConverged()
	})
}
