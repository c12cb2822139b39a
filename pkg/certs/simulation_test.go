package certs

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/trust"
)

// A simulation harms a world, and holds it to the promise after every step.
type simulation struct {
	*world
	t *testing.T
	// harmsSecret and losesLedger allow faults beyond the crash of a replica.
	harmsSecret, losesLedger bool
	rotatorIsStuck           bool
	// absentAt is when each CA was last seen to be missing from a bundle.
	absentAt  map[string]time.Time
	checkedAt time.Time
	checked   int // writes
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
		s.rotate()
		for range 4 * len(s.replicas) {
			r := s.replicas[s.random.IntN(len(s.replicas))]
			r.step()
			if s.random.IntN(4) == 0 { // it has a goroutine of its own, and may come at any point of a sync
				r.keeper.switchLeaf(context.Background())
			}
			s.check()
		}
	}
}

// rotate does what cert-controller does.
func (s *simulation) rotate() {
	switch pair := s.secret.value; {
	case s.rotatorIsStuck:
	case pair == nil && s.random.IntN(3) == 0, pair != nil && pair.NotAfter.Sub(s.Now()) < s.options.lookahead():
		s.mint()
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
		s.replacedAt = slices.Repeat([]time.Time{s.Now()}, len(s.bundles[webhookconfig.Mutating].value)+1)
		s.changed()
	}
}

func (s *simulation) check() {
	now := s.Now()
	view := trust.View{Bundles: [][]trust.CA{s.bundles[webhookconfig.Mutating].value, s.bundles[webhookconfig.Validating].value}}
	if !s.checkedAt.Equal(now) || s.checked != s.writes {
		s.checkedAt, s.checked = now, s.writes
		s.checkBundles(view, now)
	}
	for i, r := range s.replicas {
		serving := r.keeper.serving.Load()
		if serving == nil {
			continue
		}
		// An API server that lags holds any bundle of the last settle time.
		ca := serving.CA.Fingerprint
		if !view.Trusts(ca) || now.Sub(s.absentAt[ca]) < simulatedSettle || !serving.InDate(now) {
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
	if size := max(len(view.Bundles[0]), len(view.Bundles[1])); size > trust.MaxWithFullGrace+len(s.replicas)+len(s.replacedAt) {
		s.t.Fatalf("at %s the bundle has %d CAs", now.Format("04:05.0"), size)
	}
}

func TestNoFaultMakesAReplicaServeWhatIsNotTrusted(t *testing.T) {
	simulate(t, 90, 10000*time.Hour, func(s *simulation, seed uint64) {
		s.harmsSecret, s.losesLedger = true, seed%2 == 0
		s.run(2*time.Minute, []int{8, 30, 90}[seed%3])
		s.run(time.Minute, 0)
		writes := s.writes
		s.run(30*time.Second, 0)
		if s.writes != writes {
			s.t.Errorf("%d more writes after it should have settled", s.writes-writes)
		}
		for kind, bundle := range s.bundles {
			if want := []trust.CA{s.secret.value.CA}; !slices.Equal(bundle.value, want) {
				s.t.Errorf("the bundle of the %s is %v, want %v", kind, bundle.value, want)
			}
		}
		for i, r := range s.replicas {
			if err := r.keeper.Ready(); err != nil || r.keeper.serving.Load() != s.secret.value {
				s.t.Errorf("replica %d does not serve the Secret's leaf, or is not ready: %v", i, err)
			}
		}
	})
}

func TestNoReplicaServesPastExpiryThroughManyRenewals(t *testing.T) {
	for name, prepare := range map[string]func(*simulation){
		"by the rotator":             func(*simulation) {},
		"while the rotator is stuck": func(s *simulation) { s.rotatorIsStuck = true },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 20, time.Minute, func(s *simulation, _ uint64) {
				prepare(s)
				s.run(5*time.Minute, 20)
				if len(s.minted) < 7 {
					s.t.Errorf("only %d CAs were made", len(s.minted))
				}
			})
		})
	}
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
