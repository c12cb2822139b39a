// Package registration turns policies into the entries of the two webhook
// configurations.
//
// The installer owns the configurations and ships them empty. Graft fills them
// in and never creates one, so deleting them is always a way out.
package registration

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/handover"
)

const (
	// Tick is how often a Registrar looks at the time, and should be told the [Reach].
	Tick = 250 * time.Millisecond
	// recheck is how often a replica that has yielded to a newer rollout looks again.
	recheck = 2 * time.Second
	// patience is how long the newer rollout may leave a change of policies unregistered
	// before it is taken to be gone.
	patience = 10 * time.Second
)

// Policies are the policies in force.
type Policies interface {
	// Fresh reads them afresh, with a digest of their files.
	Fresh(context.Context) ([]*policy.Spec, string, error)
	// NoteEntries is told which policies the entries call.
	NoteEntries(handover.Entries)
}

// Options configure a Registrar.
type Options struct {
	Settings
	Client kubernetes.Interface
	// Name is the name of both configurations.
	Name string
	// Version is Graft's. Releases may make different entries of one policy.
	Version string
	Rollout *Rollout
	// OtherRollout, if set, reports whether a replica of another rollout may be getting new connections.
	OtherRollout func() bool
	Policies     Policies
	// Bundle reads the caBundle afresh.
	Bundle func(context.Context) ([]byte, error)
	// Misdirected, if set, says why entries with these Settings would not reach this replica.
	// While it does, the Registrar writes none.
	Misdirected func() error
	Events      events.EventRecorder
	Clock       clock.PassiveClock
}

// A Registrar keeps the entries.
type Registrar struct {
	options Options
	// settings is a digest of the version and the Settings.
	settings string
	loop     *loop.Loop
	watches  watch.Group
	ready    func() error
	failure  atomic.Pointer[error]
	reach    atomic.Pointer[Reach]

	// These belong to the loop.
	repairs *rate.Limiter
	// inPlace holds a digest of the entries that each configuration last rightly had.
	inPlace map[webhookconfig.Kind]string
	last    outcome
	// neglectedAt is when a newer rollout was first seen not to have registered a change.
	neglectedAt time.Time
}

// An outcome is what one sync left for later.
type outcome struct {
	// provisional is set if some entry will change once Graft can be reached.
	provisional bool
	// moving is set if some entry is yet to get this replica's address.
	moving bool
	// awaitsRollout is set if the entries may change once the other rollout has gone.
	awaitsRollout bool
	// awaitsSharing is set if policies may share entries once this rollout has been alone for a while.
	awaitsSharing bool
	// yieldedAt is the time of the sync, if it left the entries to a newer rollout.
	yieldedAt time.Time
}

// due reports whether the time has come to take up what was left.
func (o outcome) due(reach Reach, now time.Time) bool {
	return (o.provisional && reach.suffices(o.moving)) || (o.awaitsSharing && reach.Alone) ||
		(!o.yieldedAt.IsZero() && now.Sub(o.yieldedAt) > recheck)
}

// New returns a Registrar that has yet to be run.
func New(options Options) *Registrar {
	r := &Registrar{
		options: options, settings: digest(options.Version, options.Settings), loop: loop.New(),
		repairs: webhookconfig.NewRepairLimiter(), inPlace: map[webhookconfig.Kind]string{},
	}
	r.watches = webhookconfig.Watch(options.Client, webhookconfig.Pair(options.Name), r.loop.Poke)
	r.failure.Store(new(errors.New("the entries are not written yet")))
	r.reach.Store(&Reach{})
	r.ready = loop.Latch(func() error { return cmp.Or(r.Err(), r.watches.Err()) })
	return r
}

// Ready fails until the entries have been in place once.
func (r *Registrar) Ready() error { return r.ready() }

// Err says why the latest attempt to bring the entries up to date failed.
func (r *Registrar) Err() error { return *r.failure.Load() }

// Poke says that the policies have changed.
func (r *Registrar) Poke() { r.loop.Poke() }

// SetReach says how far Graft can be reached. Until it can, no new entry fails closed.
func (r *Registrar) SetReach(reach Reach) { r.reach.Store(&reach) }

// Run keeps the entries until ctx ends.
func (r *Registrar) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { r.watches.Run(ctx) })
	due := func() bool {
		return r.last.due(*r.reach.Load(), r.options.Clock.Now()) || (r.last.awaitsRollout && !r.options.OtherRollout())
	}
	r.loop.Run(ctx, Tick, due, func(ctx context.Context) error {
		err := r.sync(ctx)
		r.failure.Store(&err)
		return err
	})
	running.Wait()
}
