// Package gate tells the API server's calls from anyone else's, by the key at the end of their path.
//
// It must never cost a real admission. So a path that a configuration holds is always let through, one that it held
// is for as long as an API server may lag, and short of a flood nothing is refused without a fresh read of the configurations.
package gate

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/clock"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/kube/resource"
)

// minReadGap bounds the reads that strangers can cause.
const minReadGap = 200 * time.Millisecond

// maxWaiting bounds the connections that strangers can keep busy, as they wait for a read.
const maxWaiting = 64

// Options configure a Gate.
type Options struct {
	// Read reads the two configurations. Steps is to be poked whenever they change.
	Read  func(context.Context) ([]*webhookconfig.Config, error)
	Steps *loop.Loop
	// Lag is how far an API server may be behind.
	Lag time.Duration
	// InjectOnly is set if the user writes the entries.
	InjectOnly bool
	// Home is Graft's namespace.
	Home  string
	Clock clock.PassiveClock
}

// A Gate follows the configurations.
type Gate struct {
	Options
	// reads counts those begun.
	reads   atomic.Int64
	current atomic.Pointer[view]
	// waiting counts the calls that wait for a read, and refusedAt is when one was last refused after it.
	waiting   atomic.Int64
	refusedAt atomic.Pointer[time.Time]
}

// A view is what follows from one read. It never changes once stored.
type view struct {
	// paths and keys hold the time at which each stopped being stored, or zero. Keys go by their secret.
	paths map[string]time.Time
	keys  map[string]retiring
	// excluded holds when each pattern of namespaces was first seen to be left out of the entries.
	excluded map[string]time.Time

	read int64
	// superseded is closed when the next read has ended, well or not.
	superseded chan struct{}
}

type retiring struct {
	webhookconfig.Keys
	at time.Time
}

// New returns a Gate that has yet to be run.
func New(options Options) *Gate {
	g := &Gate{Options: options}
	g.current.Store(&view{superseded: make(chan struct{})})
	return g
}

// Run reads the configurations whenever there is reason to, until ctx ends.
func (g *Gate) Run(ctx context.Context) {
	pace := rate.NewLimiter(rate.Every(minReadGap), 3)
	g.Steps.Run(ctx, time.Hour, func() bool { return false }, func(ctx context.Context) error {
		if err := pace.Wait(ctx); err != nil {
			return err
		}
		old, number := g.current.Load(), g.reads.Add(1)
		next := *old
		configs, err := g.Read(ctx)
		if err == nil {
			next = g.after(old, configs)
		}
		next.read, next.superseded = number, make(chan struct{})
		g.current.Store(&next)
		close(old.superseded)
		return err
	})
}

func (g *Gate) after(old *view, configs []*webhookconfig.Config) view {
	now, next := g.Clock.Now(), view{paths: map[string]time.Time{}, keys: map[string]retiring{}, excluded: map[string]time.Time{}}
	for path, at := range old.paths {
		if _, key := webhookconfig.CutKey(path); key == "" && g.lasts(at) {
			next.paths[path] = cmp.Or(at, now)
		}
	}
	for secret, k := range old.keys {
		if g.lasts(k.at) {
			next.keys[secret] = retiring{k.Keys, cmp.Or(k.at, now)}
		}
	}
	var exclusions [][]string
	for _, config := range configs {
		for _, entry := range config.Entries {
			next.paths[webhookconfig.Address(entry).Path] = time.Time{}
		}
		stamp := webhookconfig.ReadStamp(config.Annotations)
		switch {
		// A stamp with no keys is of 0.2.0, whose paths change with the policies. Its replicas answer anyone too.
		case stamp != nil && (stamp.Keys.Secret != "" || (!g.InjectOnly && len(config.Entries) > 0)):
			next.keys[stamp.Keys.Secret] = retiring{Keys: stamp.Keys}
			exclusions = append(exclusions, stamp.Exclude)
		case len(config.Entries) > 0:
			exclusions = append(exclusions, nil)
		}
	}
	for _, pattern := range slices.Concat(exclusions...) {
		if !g.InjectOnly && !slices.ContainsFunc(exclusions, func(some []string) bool { return !slices.Contains(some, pattern) }) {
			next.excluded[pattern] = cmp.Or(old.excluded[pattern], now)
		}
	}
	return next
}

// lasts reports whether what stopped being stored at some time may still be in use.
func (g *Gate) lasts(at time.Time) bool { return at.IsZero() || g.Clock.Since(at) <= g.Lag }

// Admits reports whether a call of a path is the API server's.
func (g *Gate) Admits(ctx context.Context, path string) bool {
	return g.holds(ctx, func(v *view) bool {
		if at, known := v.paths[path]; known && g.lasts(at) {
			return true
		}
		return slices.ContainsFunc(slices.Collect(maps.Values(v.keys)), func(k retiring) bool { return g.lasts(k.at) && k.Opens(path) })
	})
}

// Covers reports whether the API server may ask the policies about a namespace.
func (g *Gate) Covers(ctx context.Context, namespace string) bool {
	return g.holds(ctx, func(v *view) bool {
		for pattern, since := range v.excluded {
			if !(resource.Exclusions{pattern}).Has(namespace) {
				continue
			}
			// No entry of Graft's has ever taken its own namespace, or the system's.
			if !g.lasts(since) || pattern == g.Home || resource.SystemNamespaces().Has(pattern) {
				return false
			}
		}
		return true
	})
}

// holds reports whether something is true of the latest view, or else of one that is read from now on.
func (g *Gate) holds(ctx context.Context, isTrue func(*view) bool) bool {
	needed := g.reads.Load() + 1
	for v := g.current.Load(); !isTrue(v); v = g.current.Load() {
		if v.read >= needed {
			g.refusedAt.Store(new(g.Clock.Now()))
			return false
		}
		if !g.awaitRead(ctx, v) {
			return false
		}
	}
	return true
}

// awaitRead lets any number wait, unless strangers are about.
func (g *Gate) awaitRead(ctx context.Context, v *view) bool {
	defer g.waiting.Add(-1)
	if at := g.refusedAt.Load(); g.waiting.Add(1) > maxWaiting && at != nil && g.Clock.Since(*at) < time.Second {
		return false
	}
	g.Steps.Poke()
	select {
	case <-v.superseded:
		return true
	case <-ctx.Done():
		return false
	}
}
