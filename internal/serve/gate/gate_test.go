package gate

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/utils/clock"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/webhookconfig"
)

const lag = 30 * time.Second

// A scene is a Gate whose watch never tells it anything. The simulation in package policystore has the rest.
type scene struct {
	*Gate
	t      *testing.T
	config atomic.Pointer[webhookconfig.Config]
	reads  atomic.Int64
}

func play(t *testing.T, injectOnly bool, act func(*scene)) {
	synctest.Test(t, func(t *testing.T) {
		s := &scene{t: t}
		s.Gate = New(Options{Steps: loop.New(), Lag: lag, InjectOnly: injectOnly, Home: "home", Clock: clock.RealClock{},
			Read: func(context.Context) ([]*webhookconfig.Config, error) {
				if s.reads.Add(1); s.config.Load() == nil {
					return nil, errors.New("no API server")
				}
				return []*webhookconfig.Config{s.config.Load()}, nil
			}})
		go s.Run(t.Context())
		act(s)
	})
}

func (s *scene) store(stamp *webhookconfig.Stamp, path string) {
	config := &webhookconfig.Config{Entries: []webhookconfig.Entry{{}}}
	if config.Entries[0].ClientConfig.Service = (&admissionregistrationv1.ServiceReference{Path: &path}); stamp != nil {
		config.Annotations = stamp.Onto(nil)
	}
	s.config.Store(config)
}

func (s *scene) expect(want bool, ask func(context.Context, string) bool, about ...string) {
	s.t.Helper()
	for _, what := range about {
		if ask(s.t.Context(), what) != want {
			s.t.Errorf("%s gives %t", what, !want)
		}
	}
}

func TestAUsersPathOpensWhileItIsStoredAndForTheLag(t *testing.T) {
	play(t, true, func(s *scene) {
		s.store(nil, "/mutate/a")
		s.expect(true, s.Admits, "/mutate/a")
		s.expect(false, s.Admits, "/mutate/b", "/check-policy")
		s.store(nil, "/mutate/b")
		s.expect(true, s.Admits, "/mutate/b", "/mutate/a")
		time.Sleep(lag + time.Second)
		s.expect(false, s.Admits, "/mutate/a")
		s.expect(true, s.Covers, "home", "kube-system")
	})
}

func TestAReplicaThatIsCutOffChecksLaterKeys(t *testing.T) {
	play(t, false, func(s *scene) {
		keys := webhookconfig.Keys{Secret: "s", Epoch: 5, Shown: 5, Oldest: 5}
		s.store(&webhookconfig.Stamp{Keys: keys}, keys.Sign("/a"))
		s.expect(true, s.Admits, keys.Sign("/a"))
		s.config.Store(nil)
		s.expect(false, s.Admits, "/a")
		time.Sleep(24 * time.Hour)
		keys.Epoch = 9999
		s.expect(true, s.Admits, keys.Sign("/b"))
	})
}

func TestAnExcludedNamespaceIsRefusedOnceNoAPIServerCanAskAboutIt(t *testing.T) {
	play(t, false, func(s *scene) {
		stamp := &webhookconfig.Stamp{Keys: webhookconfig.Keys{Secret: "s"}, Exclude: []string{"home", "kube-system", "tools-*"}}
		s.store(stamp, "/a")
		s.expect(true, s.Admits, "/a")
		s.expect(false, s.Covers, "home", "kube-system")
		s.expect(true, s.Covers, "tools-a", "shop", "")
		time.Sleep(lag + time.Second)
		s.expect(false, s.Covers, "tools-a")
		stamp.Exclude = stamp.Exclude[:2] // by a newer rollout
		s.store(stamp, "/a")
		s.expect(true, s.Covers, "tools-a")
	})
}

func TestAFloodOfStrangersCostsFewReads(t *testing.T) {
	play(t, true, func(s *scene) {
		s.store(nil, "/a")
		var strangers sync.WaitGroup
		for range 100 {
			strangers.Go(func() {
				for start := time.Now(); time.Since(start) < 10*time.Second; time.Sleep(10 * time.Millisecond) {
					s.expect(false, s.Admits, "/b")
				}
			})
		}
		if strangers.Wait(); s.reads.Load() > 60 {
			s.t.Errorf("there were %d reads in 10 s", s.reads.Load())
		}
	})
}

func BenchmarkAdmits(b *testing.B) {
	keys := webhookconfig.Keys{Secret: "s", Epoch: 5, Shown: 5, Oldest: 5}
	s, path := &scene{}, keys.Sign("/chain/mutate/fail/7-9c1185a5c5/3fa9c1d2e4")
	s.store(&webhookconfig.Stamp{Keys: keys, Exclude: []string{"a", "b", "c", "d", "e", "f", "g", "h", "i-*"}}, path)
	g := New(Options{Clock: clock.RealClock{}})
	g.current.Store(new(g.after(&view{}, []*webhookconfig.Config{s.config.Load()})))
	for b.Loop() {
		if _, key := webhookconfig.CutKey(path); key == "" || !g.Admits(b.Context(), path) || !g.Covers(b.Context(), "shop") {
			b.Fatal("refused")
		}
	}
}

func TestOnlyStrangersMakeItTurnCallsAwayUnread(t *testing.T) {
	play(t, true, func(s *scene) {
		burst := func(want bool, path string) (waiting int64) {
			var calls sync.WaitGroup
			for range 10 * maxWaiting {
				calls.Go(func() { s.expect(want, s.Admits, path) })
			}
			synctest.Wait()
			defer calls.Wait()
			return s.waiting.Load()
		}
		// Each of these uses up a read, so that the next must wait.
		for _, path := range []string{"/a", "/b", "/c", "/d"} {
			s.store(nil, path)
			s.expect(true, s.Admits, path)
		}
		s.store(nil, "/new")
		burst(true, "/new")
		s.expect(false, s.Admits, "/stranger")
		if waiting := burst(false, "/stranger"); waiting > maxWaiting {
			t.Errorf("%d strangers wait", waiting)
		}
	})
}
