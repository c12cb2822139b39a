// Package policystore keeps the policies that are in force, and has their entries written.
//
// Policies come from labelled ConfigMaps. The last version of each that loaded
// and could run is saved in the cluster, and stays in force while its file is
// broken, whatever restarts.
//
// Nothing about a change is atomic. Each replica sees the new file at a moment of its own, each API server sees the
// new entries at another, and one write is mutated and validated in two calls. Two rules cover the gaps:
//
//  1. A path carries the version of the set. A replica that has not had that version reads afresh: [Store.AtLeast].
//  2. For a few seconds a write may be judged by the set that may have mutated it: [Roster.Judges].
package policystore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/registration"
)

const (
	// minStepGap bounds the reads that callers of unknown paths can cause.
	minStepGap = 50 * time.Millisecond
	// maxPast is how many earlier versions a replica knows of. To forget one costs only a read.
	maxPast = 256
)

// Caches hold what policies read from the cluster.
type Caches interface {
	Prepare(context.Context, []*policy.Spec)
	Check(*policy.Spec) error
	Overflow(*policy.Spec) error
}

// Options configure a Store.
type Options struct {
	Cluster
	// Steps is to be poked whenever something that a step reads may have changed.
	Steps    *loop.Loop
	Caches   Caches
	Compiler *Compiler
	// Registrar is nil if the user writes the entries.
	Registrar *registration.Registrar
	// Stay is how long a policy is still in force once its ConfigMap is gone.
	Stay time.Duration
	// Linger is how long after that it is still answered for, on the paths that name it.
	Linger time.Duration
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
	options  Options
	settings *registration.Settings
	changed  func()

	current               atomic.Pointer[published]
	failure, unregistered atomic.Pointer[error]
	// steps counts those begun.
	steps atomic.Int64
	// past holds versions that are no newer than the current one.
	past *lru.Cache

	// These belong to the loop.
	decider  decider
	lastRead snapshot
	// summarised is the latest summary that this replica found in the state, or tried to put there.
	summarised string
}

// published is what requests see. It never changes once stored.
type published struct {
	*decision
	roster *Roster
	// unsaved says why the decision could not be saved.
	unsaved error
	digest  string
	// step is the number of the one that made this.
	step int64
	// superseded is closed when the next one is published.
	superseded chan struct{}
}

// New returns a Store that has yet to be run.
func New(options Options) *Store {
	s := &Store{options: options, changed: func() {}, past: lru.New(maxPast)}
	if options.Registrar != nil {
		s.settings = &options.Registrar.Settings
	}
	s.decider = decider{
		library: library{compiler: options.Compiler}, stay: options.Stay, linger: options.Linger, caches: options.Caches,
		othersReady: options.OthersReady, checkAlone: options.CheckAlone,
	}
	s.current.Store(&published{decision: &decision{}, roster: &Roster{Set: admit.NewSet()}, superseded: make(chan struct{})})
	s.failure.Store(new(error))
	s.unregistered.Store(new(errors.New("the entries are not written yet")))
	return s
}

// OnChange sets what to call when the policies change. Call it before Run.
func (s *Store) OnChange(changed func()) { s.changed = changed }

// Run takes steps until ctx ends.
func (s *Store) Run(ctx context.Context) {
	pace := rate.NewLimiter(rate.Every(minStepGap), 1)
	s.options.Steps.Run(ctx, registration.Tick, s.due, func(step context.Context) error {
		if err := pace.Wait(step); err != nil {
			return err
		}
		return s.step(step, ctx)
	})
}

// Refresh waits for a reading of the policies that began after the call.
func (s *Store) Refresh(ctx context.Context) error {
	return s.refreshUnless(ctx, func(*Roster) bool { return false })
}

func (s *Store) refreshUnless(ctx context.Context, suffices func(*Roster) bool) error {
	needed := s.steps.Load() + 1
	s.options.Steps.Poke()
	for current := s.current.Load(); current.step < needed && !suffices(current.roster); current = s.current.Load() {
		select {
		case <-current.superseded:
		case <-ctx.Done():
			return fmt.Errorf("reading the policies: %w", cmp.Or(*s.failure.Load(), ctx.Err()))
		}
	}
	return nil
}

// AtLeast returns a roster that is no older than a version, reading afresh if it must.
func (s *Store) AtLeast(ctx context.Context, version string) (*Roster, error) {
	if !s.hasReached(version) {
		if err := s.refreshUnless(ctx, func(r *Roster) bool { return r.Version == version }); err != nil {
			return nil, err
		}
		s.notePast(version)
	}
	roster := s.Roster()
	if roster.lacks != nil && !s.hasReached(version) {
		return nil, roster.lacks
	}
	return roster, nil
}

func (s *Store) hasReached(version string) bool {
	if s.Roster().Version == version {
		return true
	}
	_, isPast := s.past.Get(version)
	return isPast
}

// notePast is for a version that was there before the latest step began. That does not make it one that this
// replica can answer for, unless it has every policy that is saved.
func (s *Store) notePast(version string) {
	if s.Roster().lacks == nil {
		s.past.Add(strings.Clone(version), nil)
	}
}

// Roster returns the policies that answer requests.
func (s *Store) Roster() *Roster { return s.current.Load().roster }

// Resolution returns what is in force, and what is not. It must not be changed.
func (s *Store) Resolution() *Resolution { return &s.current.Load().Resolution }

// Unsaved says why the policies in force are not saved, or gives nil.
func (s *Store) Unsaved() error { return s.current.Load().unsaved }

// Unregistered says why the latest step did not leave the entries as they should be, or gives nil.
func (s *Store) Unregistered() error { return *s.unregistered.Load() }

// Used returns the bytes that the compiled policies take up.
func (s *Store) Used() int { return s.current.Load().memory }

// Unready says what should hold back a replica that is starting, or gives nil.
func (s *Store) Unready() error {
	current := s.current.Load()
	if current.step == 0 {
		return cmp.Or(*s.failure.Load(), errors.New("not read yet"))
	}
	if current.Loading != nil {
		return current.Loading
	}
	// A first install is not done while a policy is missing. Later, to be unready would fail the requests of the others.
	if s.isFirstInstall(current) {
		for _, problem := range current.Problems {
			if problem.Kind == Invalid || problem.Kind == CannotRun {
				return errors.New(problem.Message)
			}
		}
	}
	for _, p := range current.roster.Policies() {
		// A policy that cannot run holds this replica back only while another is ready.
		// Otherwise the remaining policies are better served than not.
		err := s.options.Caches.Check(&p.Spec)
		if errors.Is(err, watch.ErrSyncing) || (err != nil && s.options.OthersReady()) {
			return fmt.Errorf("policy %q: %w", p.Name, err)
		}
	}
	return nil
}

func (s *Store) isFirstInstall(current *published) bool {
	for name, version := range current.InForce {
		if version.LastGood && !slices.Contains(current.departing, name) {
			return false
		}
	}
	return s.options.Registrar != nil && !s.options.Registrar.FailsClosed()
}
