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
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/events"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/pkg/mutate"
)

// Caches hold what policies read from the cluster.
type Caches interface {
	Prepare(context.Context, []*policy.Spec)
	Check(*policy.Spec) error
	OnChange(func())
}

// Options configure a Store.
type Options struct {
	ConfigMaps corev1client.ConfigMapInterface
	// State names the ConfigMap that holds the last good versions.
	State  string
	Caches Caches
	// Linger is how long a deleted policy is still answered for.
	Linger time.Duration
	// OthersReady reports whether another replica is ready.
	OthersReady func() bool
	Events      events.EventRecorder
	// Dropped is called with the name of a policy that is no longer answered for.
	Dropped func(name string)
}

// A Store holds the policies.
type Store struct {
	options Options
	loop    *loop.Loop
	changed func()
	watches watch.Group
	current atomic.Pointer[published]
	failure atomic.Pointer[error]
	// Ready says what holds back a starting replica.
	Ready func() error

	// refreshes counts those begun.
	refreshes atomic.Int64
	// heldAt is the time of the last Hold.
	heldAt atomic.Pointer[time.Time]

	// These belong to the loop.
	compiled  map[string]compiled
	lastBegun time.Time
	unsaved   bool
}

type compiled struct {
	policies []*mutate.Policy
	err      error
}

// published is what requests see. It never changes once stored.
type published struct {
	Resolution
	policies []*mutate.Policy
	retired  map[string]retired
	// replaced holds, for each name, what it meant until a moment ago.
	replaced map[string][]retired
	digest   string
	// refresh is the number of the refresh that made this.
	refresh int64
	// next is closed when this is replaced.
	next chan struct{}
}

type retired struct {
	policy *mutate.Policy
	until  time.Time
}

func (r retired) over() bool { return time.Now().After(r.until) }

// New returns a Store that has yet to be run.
func New(options Options) *Store {
	s := &Store{options: options, loop: loop.New(), changed: func() {}}
	s.current.Store(&published{next: make(chan struct{})})
	s.heldAt.Store(&time.Time{})
	s.Ready = loop.Latch(s.ready)
	options.Caches.OnChange(s.loop.Poke)
	s.watches = watch.Group{
		watch.Signal(options.ConfigMaps, watch.Options{What: "the policies", Labels: selector, Changed: s.loop.Poke}),
		watch.Signal(options.ConfigMaps, watch.Options{What: fmt.Sprintf("ConfigMap %q", options.State), Name: options.State, Changed: s.loop.Poke}),
	}
	return s
}

// OnChange sets what to call when the policies change. Call it before Run.
func (s *Store) OnChange(changed func()) { s.changed = changed }

// Run follows the policies until ctx ends.
func (s *Store) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { s.watches.Run(ctx) })
	lingeredEnough := func() bool {
		return slices.ContainsFunc(slices.Collect(maps.Values(s.current.Load().retired)), s.mayDrop)
	}
	s.loop.Run(ctx, time.Second, lingeredEnough, func(step context.Context) error {
		err := s.refresh(step, ctx)
		s.failure.Store(&err)
		return err
	})
	running.Wait()
}

// Hold says that entries may still call deleted policies, which then linger anew.
func (s *Store) Hold() { s.heldAt.Store(new(time.Now())) }

func (s *Store) mayDrop(r retired) bool {
	return r.over() && time.Since(*s.heldAt.Load()) > s.options.Linger
}

// Refresh waits for a reading of the policies that began after the call.
func (s *Store) Refresh(ctx context.Context) error {
	needed := s.refreshes.Load() + 1
	s.loop.Poke()
	for current := s.current.Load(); current.refresh < needed; current = s.current.Load() {
		select {
		case <-current.next:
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

// Policy returns a policy that is in force or was just retired, or nil.
func (s *Store) Policy(name string) *mutate.Policy {
	current := s.current.Load()
	if version, ok := current.InForce[name]; ok {
		return version.Policy
	}
	return current.retired[name].policy
}

// Recent returns the version of a policy that is in force, and those that were
// during the last few seconds. Nil stands for a time when there was none.
func (s *Store) Recent(name string) []*mutate.Policy {
	current := s.current.Load()
	versions := []*mutate.Policy{current.InForce[name].Policy}
	for _, r := range current.replaced[name] {
		if !r.over() {
			versions = append(versions, r.policy)
		}
	}
	return versions
}

// Resolution returns what is in force, and what is not. It must not be changed.
func (s *Store) Resolution() *Resolution { return &s.current.Load().Resolution }

// Fresh reads afresh, and returns the policies in force and a digest of the files.
func (s *Store) Fresh(ctx context.Context) ([]*policy.Spec, string, error) {
	err := s.Refresh(ctx)
	current := s.current.Load()
	// With no saved version to go by, a policy that is loading may have entries in force.
	if err == nil && current.Loading != nil && s.Ready() != nil {
		err = fmt.Errorf("%w for %w", loop.ErrNotYet, current.Loading)
	}
	return Specs(current.policies), current.digest, err
}

func (s *Store) ready() error {
	current := s.current.Load()
	if current.refresh == 0 {
		return cmp.Or(s.lastFailure(), errors.New("not read yet"))
	}
	if err := cmp.Or(s.watches.Err(), current.Loading); err != nil {
		return err
	}
	for _, p := range current.policies {
		// With nobody else ready, the other policies are worth serving.
		if err := s.options.Caches.Check(&p.Spec); errors.Is(err, watch.ErrSyncing) || (err != nil && s.options.OthersReady()) {
			return fmt.Errorf("policy %q: %w", p.Name, err)
		}
	}
	return nil
}
