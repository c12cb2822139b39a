// Package policystore keeps the policies that are in force.
//
// Policies come from labelled ConfigMaps. The last version of each that loaded
// and could run is saved in the cluster, and stays in force while its file is
// broken, whatever restarts.
package policystore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/handover"
	"graft.sh/graft/pkg/mutate"
)

// Caches hold what policies read from the cluster.
type Caches interface {
	Prepare(context.Context, []*policy.Spec)
	Check(*policy.Spec) error
	Overflow(*policy.Spec) error
	OnChange(func())
}

// Options configure a Store.
type Options struct {
	Location
	Caches   Caches
	Handover handover.Rules
	Compiler *Compiler
	// OthersReady reports whether another replica is ready.
	OthersReady func() bool
	// CheckAlone fails while a replica of another rollout may be getting requests.
	CheckAlone func() error
	// Dropped is called with the name of a policy that is no longer answered for.
	Dropped func(name string)
	// RuleDropped is called for each rule that a new version of a policy lacks.
	RuleDropped func(policy, rule string)
	Events      events.EventRecorder
	Clock       clock.PassiveClock
}

// A Store holds the policies. It does the I/O, and a decider decides.
type Store struct {
	options   Options
	loop      *loop.Loop
	listeners []func()
	watches   watch.Group
	ready     func() error

	current atomic.Pointer[published]
	failure atomic.Pointer[error]
	entries atomic.Pointer[handover.Entries]
	// refreshes counts those begun.
	refreshes atomic.Int64

	// These belong to the loop.
	decider  decider
	lastRead snapshot
	// summarised is the latest summary that this replica found in the state, or tried to put there.
	summarised string
	pace       *rate.Limiter
}

// published is what requests see. It never changes once stored.
type published struct {
	*decision
	// unsaved says why the decision could not be saved.
	unsaved  error
	policies []*mutate.Policy
	digest   string
	// refresh is the number of the refresh that made this.
	refresh int64
	// superseded is closed when the next one is published.
	superseded chan struct{}
}

// New returns a Store that has yet to be run.
func New(options Options) *Store {
	s := &Store{options: options, loop: loop.New(), pace: rate.NewLimiter(rate.Every(minRefreshGap), 1)}
	s.decider = decider{
		library: library{compiler: options.Compiler}, handover: options.Handover, caches: options.Caches,
		othersReady: options.OthersReady, checkAlone: options.CheckAlone,
	}
	s.current.Store(&published{decision: &decision{roster: &handover.Roster{}}, superseded: make(chan struct{})})
	s.entries.Store(&handover.Entries{})
	s.ready = loop.Latch(s.check)
	options.Caches.OnChange(s.loop.Poke)
	saved := watch.Options{What: fmt.Sprintf("ConfigMap %q", options.State), Name: options.State, Changed: s.loop.Poke}
	s.watches = watch.Group{
		watch.Signal(options.configMaps(), watch.Options{What: "the policies", Labels: selector, Changed: s.loop.Poke}),
		watch.Signal(options.configMaps(), saved),
	}
	return s
}

// OnChange adds something to call when the policies change. Call it before Run.
func (s *Store) OnChange(listener func()) { s.listeners = append(s.listeners, listener) }

func (s *Store) changed() {
	for _, listener := range s.listeners {
		listener()
	}
}

// NoteEntries tells the Store which policies the webhook entries call.
func (s *Store) NoteEntries(entries handover.Entries) { s.entries.Store(&entries) }

// Run follows the policies until ctx ends.
func (s *Store) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { s.watches.Run(ctx) })
	s.loop.Run(ctx, tick, s.due, func(step context.Context) error {
		err := s.refresh(step, ctx)
		s.failure.Store(&err)
		return err
	})
	running.Wait()
}

func (s *Store) due() bool {
	current, entries, now := s.current.Load(), *s.entries.Load(), s.options.Clock.Now()
	if current.roster.NeedsEntries(entries, now) {
		s.changed() // the registrar then reads them
	}
	waits := (current.crowded && len(current.roster.Former()) > 0) || (current.awaitsRollout && s.options.CheckAlone() == nil)
	heldBack := current.Loading != nil && !current.roster.Complete() // it may be by a replica that has gone
	return waits || heldBack || s.options.Handover.Due(current.roster, entries, now)
}

// Refresh waits for a reading of the policies that began after the call.
func (s *Store) Refresh(ctx context.Context) error {
	needed := s.refreshes.Load() + 1
	s.loop.Poke()
	for current := s.current.Load(); current.refresh < needed; current = s.current.Load() {
		select {
		case <-current.superseded:
		case <-ctx.Done():
			return fmt.Errorf("reading the policies: %w", cmp.Or(s.lastFailure(), ctx.Err()))
		}
	}
	return nil
}

func (s *Store) lastFailure() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Roster returns the versions that answer requests.
func (s *Store) Roster() *handover.Roster { return s.current.Load().roster }

// Resolution returns what is in force, and what is not. It must not be changed.
func (s *Store) Resolution() *Resolution { return &s.current.Load().Resolution }

// Unsaved says why the policies in force are not saved, or gives nil.
func (s *Store) Unsaved() error { return s.current.Load().unsaved }

// Used returns the bytes that the compiled policies take up.
func (s *Store) Used() int { return s.current.Load().memory }

// Fresh reads afresh, and returns the policies in force and a digest of the files.
func (s *Store) Fresh(ctx context.Context) ([]*policy.Spec, string, error) {
	err := s.Refresh(ctx)
	current := s.current.Load()
	if err == nil && !current.roster.Complete() {
		err = fmt.Errorf("%w for %w", loop.ErrNotYet, current.Loading)
	}
	return Specs(current.policies), current.digest, err
}

// Ready says what holds back a starting replica. Once it has passed, it always does.
func (s *Store) Ready() error { return s.ready() }

func (s *Store) check() error {
	current := s.current.Load()
	if current.refresh == 0 {
		return cmp.Or(s.lastFailure(), errors.New("not read yet"))
	}
	if err := cmp.Or(s.watches.Err(), current.Loading); err != nil {
		return err
	}
	for _, p := range current.policies {
		// A policy that cannot run holds this replica back only while another is ready.
		// Otherwise the remaining policies are better served than not.
		err := s.options.Caches.Check(&p.Spec)
		if errors.Is(err, watch.ErrSyncing) || (err != nil && s.options.OthersReady()) {
			return fmt.Errorf("policy %q: %w", p.Name, err)
		}
	}
	return nil
}
