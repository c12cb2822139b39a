// Package registration turns policies into the entries of the two webhook
// configurations.
//
// The installer owns the configurations and ships them empty. Graft fills them
// in and never creates one, so deleting them is always a way out.
package registration

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/webhookconfig"
)

const (
	// Tick is how often a Registrar should be told the [Reach], and asked whether it is due.
	Tick = 250 * time.Millisecond
	// recheck is how often a replica that leaves the entries to another rollout looks again.
	recheck = 2 * time.Second
	// patience is how long another rollout may leave its work undone before it is taken to be gone.
	patience = 10 * time.Second
)

// Configurations are the two webhook configurations.
type Configurations interface {
	// Read returns those that exist, the mutating one first.
	Read(context.Context) ([]*webhookconfig.Config, error)
	// Write stamps one and, unless they are nil, replaces its entries. It fails if that has changed since it was read.
	Write(context.Context, *webhookconfig.Config, *webhookconfig.Stamp, []webhookconfig.Entry) error
}

// Options configure a Registrar.
type Options struct {
	Settings
	Configurations
	// Version is Graft's. Releases may make different entries of one policy.
	Version string
	Rollout *Rollout
	Keys    KeyTimes
	// Outage reports whether, as this replica starts, no other is ready. It fails until that is known.
	Outage func() (bool, error)
	// Bundle reads the caBundle afresh.
	Bundle func(context.Context) ([]byte, error)
	// Misdirected says why entries with these Settings would not reach this replica.
	// While it does, the Registrar writes none.
	Misdirected func() error
	Events      events.EventRecorder
	Clock       clock.PassiveClock
}

// A Goal is what the configurations should hold.
type Goal struct {
	Layout
	// Files is a digest of the policy files. Generation counts the changes of what is in force.
	Files      string
	Generation int
}

// A Registrar writes the entries, as the last part of the policy store's step. Only SetReach, Expose and
// FailsClosed may be called from elsewhere.
type Registrar struct {
	Options
	// settings is a digest of the version and the Settings.
	settings string
	reach    atomic.Pointer[Reach]
	repairs  *rate.Limiter
	// exposedAt is set by Expose, until a Sync has told the keyrings. Those are nil before the first.
	exposedAt   atomic.Pointer[time.Time]
	keyrings    map[webhookconfig.Kind]*keyring
	failsClosed atomic.Bool
	// inPlace holds a digest of the entries that each configuration last rightly had.
	inPlace map[webhookconfig.Kind]string
	last    outcome
	// neglectedAt is when a newer rollout was first seen not to have registered a change.
	neglectedAt time.Time
	rollCall    rollCall
	keyFailures loop.Reporter
}

// An outcome is what one sync left for later.
type outcome struct {
	// provisional is set if some entry will change once Graft can be reached.
	provisional bool
	// moving is set if some entry is yet to get this replica's address.
	moving bool
	// yieldedAt is the time of the sync, if it left the entries to another rollout.
	yieldedAt time.Time
	// keysFailedAt is that time, if it could not write new keys.
	keysFailedAt time.Time
}

// due reports whether the time has come to take up what was left.
func (o outcome) due(reach Reach, now time.Time) bool {
	return (o.provisional && reach.suffices(o.moving)) || (!o.yieldedAt.IsZero() && now.Sub(o.yieldedAt) > recheck)
}

// New returns a Registrar.
func New(options Options) *Registrar {
	r := &Registrar{
		Options: options, settings: digest(options.Version, options.Settings),
		repairs: webhookconfig.NewRepairLimiter(), inPlace: map[webhookconfig.Kind]string{},
	}
	r.reach.Store(&Reach{})
	return r
}

// SetReach says how far Graft can be reached. Until it can, no new entry fails closed.
func (r *Registrar) SetReach(reach Reach) { r.reach.Store(&reach) }

// Expose says that a call may have failed, which shows its key to the requester.
func (r *Registrar) Expose() { r.exposedAt.Store(new(r.Clock.Now())) }

// FailsClosed reports whether some entry did at the latest Sync. Only then does a requester see a failed call.
func (r *Registrar) FailsClosed() bool { return r.failsClosed.Load() }

// Due reports whether time alone calls for a Sync.
func (r *Registrar) Due() bool {
	now := r.Clock.Now()
	keysAreDue := r.exposedAt.Load() != nil
	for _, k := range r.keyrings {
		keysAreDue = keysAreDue || k.next(r.Keys, now) != k.Keys
	}
	return r.last.due(*r.reach.Load(), now) || (keysAreDue && now.Sub(r.last.keysFailedAt) > recheck)
}

// Sync brings the configurations in line with a goal. They must have been read before the policies. If another
// replica has since written from newer policies or a newer bundle, this one's write then fails.
func (r *Registrar) Sync(ctx context.Context, configs []*webhookconfig.Config, goal Goal) error {
	if err := r.Misdirected(); err != nil {
		return err
	}
	if err := r.seeKeys(configs); err != nil {
		return err
	}
	r.last = outcome{moving: r.moves(configs)}
	if waits, err := r.awaitsEarlierRelease(ctx, configs); waits || err != nil {
		r.last.yieldedAt = r.Clock.Now()
		clear(r.keyrings)
		return err
	}
	reachable := r.reach.Load().suffices(r.last.moving)
	// The mutating one comes first, so that a requirement does not arrive before the mutation that meets it.
	for _, config := range configs {
		if err := r.apply(ctx, config, newPlan(config, goal.Layout[config.Kind], reachable), goal); err != nil {
			return err
		}
	}
	if r.last.yieldedAt.IsZero() {
		r.neglectedAt = time.Time{}
	}
	return nil
}

// apply brings one configuration in line with its plan.
func (r *Registrar) apply(ctx context.Context, config *webhookconfig.Config, p plan, goal Goal) error {
	now, old := r.Clock.Now(), webhookconfig.ReadStamp(config.Annotations)
	keyring := r.keyrings[config.Kind]
	same := sameEntries(config.Entries, withKeys(p.entries, keyring.Keys))
	if !same && len(config.Entries) > 0 && r.yieldsTo(ctx, old, goal.Files) {
		r.last.yieldedAt = now
		return r.renewKeys(ctx, config, old)
	}
	r.last.provisional = r.last.provisional || p.provisional
	if p.provisional && len(config.Entries) > 0 && sizeOf(p.entries) > MaxBytes {
		// There is no room for both the old entries and the new, so the old serve until Graft can be reached.
		return r.renewKeys(ctx, config, old)
	}
	stamp := &webhookconfig.Stamp{
		Identity: r.Rollout.Identity, Settings: r.settings, Policies: goal.Files, Generation: goal.Generation,
		Terms: p.terms, Exclude: r.Exclude, Keys: keyring.Keys,
	}
	planned := digest("", p.entries)
	isCurrent := old != nil && old.Policies == stamp.Policies && old.Generation == stamp.Generation
	if same && ((isCurrent && slices.Equal(old.Terms, p.terms)) || len(p.entries) == 0) {
		r.inPlace[config.Kind] = planned
		return r.renewKeys(ctx, config, old)
	}
	// If this very plan was met before, someone else has undone it.
	isRepair := r.inPlace[config.Kind] == planned && (old == nil || isCurrent)
	if isRepair && r.repairs.TokensAt(now) < 1 {
		return fmt.Errorf("another writer keeps changing %s; find it in managedFields, and stop it", config.Ref())
	}
	var entries []webhookconfig.Entry
	if !same {
		bundle, err := r.Bundle(ctx)
		if err != nil || len(bundle) == 0 {
			return cmp.Or(err, fmt.Errorf("%w for a CA", loop.ErrNotYet))
		}
		stamp.Keys = keyring.next(r.Keys, now)
		entries = withKeys(p.entries, stamp.Keys)
		for i := range entries {
			entries[i].ClientConfig.CABundle = bundle
		}
	}
	if err := r.Write(ctx, config, stamp, entries); err != nil {
		return err
	}
	r.inPlace[config.Kind] = planned
	if isRepair {
		r.repairs.AllowN(now, 1)
	}
	if !same {
		r.report(logr.FromContextOrDiscard(ctx), config, p, isRepair)
	}
	return nil
}

func (r *Registrar) report(log logr.Logger, config *webhookconfig.Config, p plan, isRepair bool) {
	if !isRepair {
		log.Info("Wrote the entries", "configuration", config.Ref().String(), "entries", len(p.entries), "provisional", p.provisional)
		return
	}
	log.Info("Restored the entries", "configuration", config.Ref().String())
	// The Event is about the Service, since Graft may write Events only in its own namespace.
	service := &corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: r.Namespace, Name: r.Service}
	const reason = "EntriesRepaired"
	r.Events.Eventf(service, config.Reference(), corev1.EventTypeWarning, reason, reason, "Restored the entries of %s", config.Ref())
}

// yieldsTo reports whether a stamp is that of a newer rollout, which is still at work.
func (r *Registrar) yieldsTo(ctx context.Context, stamp *webhookconfig.Stamp, files string) bool {
	if stamp == nil || stamp.Settings == r.settings || !r.Rollout.IsOutrankedBy(ctx, stamp.Identity) {
		return false
	}
	if stamp.Policies == files {
		r.neglectedAt = time.Time{}
		return true
	}
	r.neglectedAt = cmp.Or(r.neglectedAt, r.Clock.Now())
	return r.Clock.Since(r.neglectedAt) < patience
}
