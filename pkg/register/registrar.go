// Package register turns policies into the entries of the two webhook
// configurations.
//
// The installer owns the configurations and ships them empty. Graft fills them
// in and never creates one, so deleting them is always a way out.
package register

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/rollout"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
)

const (
	tick = 250 * time.Millisecond
	// While a newer rollout has the entries, it is checked on every recheck, and
	// has patience to act on a change before it is taken for gone.
	recheck, patience = 2 * time.Second, 10 * time.Second
)

// Options configure a Registrar.
type Options struct {
	Settings
	Client kubernetes.Interface
	// Name is the name of both configurations.
	Name string
	// Version is Graft's. Releases may make different entries of one policy.
	Version string
	Rollout *rollout.Rollout
	// Policies reads the policies afresh, with a digest of their files.
	Policies func(context.Context) ([]*policy.Spec, string, error)
	// Behind is called after each failure to bring the entries up to date.
	Behind func()
	// Bundle reads the caBundle afresh.
	Bundle func(context.Context) ([]byte, error)
	// Reachable reports whether the API server can be counted on to get through
	// to some replica, and to this one.
	Reachable func() (some, this bool)
	Events    events.EventRecorder
}

// A Registrar keeps the entries.
type Registrar struct {
	options  Options
	settings string
	loop     *loop.Loop
	watches  watch.Group
	failure  atomic.Pointer[error]
	ready    func() error

	// These belong to the loop.
	repairs     *rate.Limiter
	inPlace     map[webhookconfig.Kind]string // a digest of the last plan that was met
	provisional bool
	moving      bool      // some entry is yet to get this replica's address
	deferredAt  time.Time // of the last look, if a newer rollout has the entries
	neglectedAt time.Time // when that rollout was first seen to be behind
}

// New returns a Registrar that has yet to be run.
func New(options Options) *Registrar {
	r := &Registrar{
		options: options, settings: digest(options.Version, options.Settings), loop: loop.New(),
		repairs: webhookconfig.NewRepairLimiter(), inPlace: map[webhookconfig.Kind]string{},
	}
	r.watches = webhookconfig.Watch(options.Client, webhookconfig.Pair(options.Name), r.loop.Poke)
	r.failure.Store(new(errors.New("the entries are not written yet")))
	r.ready = loop.Latch(func() error { return cmp.Or(*r.failure.Load(), r.watches.Err()) })
	return r
}

// Ready fails until the entries have been in place once.
func (r *Registrar) Ready() error { return r.ready() }

// Poke says that the policies have changed.
func (r *Registrar) Poke() { r.loop.Poke() }

// Run keeps the entries until ctx ends.
func (r *Registrar) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { r.watches.Run(ctx) })
	due := func() bool {
		return (r.reachable() && r.provisional) || (!r.deferredAt.IsZero() && time.Since(r.deferredAt) > recheck)
	}
	r.loop.Run(ctx, tick, due, func(ctx context.Context) error {
		err := r.sync(ctx)
		if r.failure.Store(&err); err != nil {
			r.options.Behind()
		}
		return err
	})
	running.Wait()
}

// reachable takes other replicas' word only for the address that they know.
func (r *Registrar) reachable() bool {
	some, this := r.options.Reachable()
	return this || (some && !r.moving)
}

func (r *Registrar) sync(ctx context.Context) error {
	// The configurations are read first. If another replica then writes from
	// newer policies or a newer bundle, this one's write fails.
	configs, err := webhookconfig.Read(ctx, r.options.Client, webhookconfig.Pair(r.options.Name))
	if err != nil {
		return err
	}
	policies, policiesDigest, err := r.options.Policies(ctx)
	if err != nil {
		return err
	}
	r.provisional, r.moving, r.deferredAt = false, r.options.moves(configs), time.Time{}
	reachable := r.reachable()
	plans := map[webhookconfig.Kind]plan{}
	for _, config := range configs {
		plans[config.Kind] = newPlan(config, r.options.entries(config.Kind, policies), reachable)
	}
	// A requirement must never be in force without the mutation that meets it.
	if len(configs) == 2 && len(plans[webhookconfig.Mutating].entries) < len(configs[0].Entries) {
		slices.Reverse(configs)
	}
	for _, config := range configs {
		if err := r.apply(ctx, config, plans[config.Kind], policiesDigest); err != nil {
			return err
		}
	}
	if r.deferredAt.IsZero() {
		r.neglectedAt = time.Time{}
	}
	return nil
}

func (r *Registrar) apply(ctx context.Context, config *webhookconfig.Config, p plan, policies string) error {
	last, same, goal := webhookconfig.ReadStamp(config), sameEntries(config.Entries, p.entries), digest("", p.entries)
	if !same && r.defersTo(ctx, last, len(config.Entries) > 0, policies) {
		r.deferredAt = time.Now()
		return nil
	}
	r.provisional = r.provisional || p.provisional
	if same && (len(p.entries) == 0 || (last != nil && last.Policies == policies && slices.Equal(last.Terms, p.terms))) {
		r.inPlace[config.Kind] = goal
		return nil
	}
	// If this very plan was met before, someone else has undone it.
	isRepair := r.inPlace[config.Kind] == goal && (last == nil || last.Policies == policies)
	if isRepair && r.repairs.Tokens() < 1 {
		return fmt.Errorf("another writer keeps changing %s; find it in managedFields, and stop it", config.Ref())
	}
	if err := r.write(ctx, config, p, same, policies); err != nil {
		return err
	}
	if r.inPlace[config.Kind] = goal; isRepair {
		r.repairs.Allow()
	}
	if log := logr.FromContextOrDiscard(ctx); isRepair && !same {
		log.Info("Restored the entries", "configuration", config.Ref().String())
		r.options.Events.Eventf(r.options.eventTarget(), config.Reference(), corev1.EventTypeWarning, "EntriesRepaired", "EntriesRepaired", "Restored the entries of %s", config.Ref())
	} else if !same {
		log.Info("Wrote the entries", "configuration", config.Ref().String(), "entries", len(p.entries), "provisional", p.provisional)
	}
	return nil
}

// eventTarget is in Graft's namespace, the only one where it may write Events.
func (s Settings) eventTarget() *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: s.Namespace, Name: s.Service}
}

// defersTo reports whether the entries are a newer rollout's, which is still at work.
func (r *Registrar) defersTo(ctx context.Context, last *webhookconfig.Stamp, hasEntries bool, policies string) bool {
	if last == nil || last.Settings == r.settings || !hasEntries || !r.options.Rollout.IsOutrankedBy(ctx, last.Identity) {
		return false
	}
	if last.Policies == policies {
		r.neglectedAt = time.Time{}
		return true
	}
	r.neglectedAt = cmp.Or(r.neglectedAt, time.Now())
	return time.Since(r.neglectedAt) < patience
}

// write stamps a configuration and, unless they are the same, replaces its entries.
func (r *Registrar) write(ctx context.Context, config *webhookconfig.Config, p plan, same bool, policies string) error {
	text, err := json.Marshal(webhookconfig.Stamp{
		Identity: r.options.Rollout.Identity, Settings: r.settings, Policies: policies, Terms: p.terms, Exclude: r.options.Exclude,
	})
	if err != nil {
		return err
	}
	annotations := map[string]string{}
	maps.Copy(annotations, config.Annotations)
	annotations[webhookconfig.StampKey] = string(text)
	changes := []webhookconfig.Change{{Path: "/metadata/annotations", Value: annotations}}
	if !same {
		bundle, err := r.options.Bundle(ctx)
		if err != nil || len(bundle) == 0 {
			return cmp.Or(err, fmt.Errorf("%w for a CA", loop.ErrNotYet))
		}
		for i := range p.entries {
			p.entries[i].ClientConfig.CABundle = bundle
		}
		changes = append(changes, webhookconfig.Change{Path: "/webhooks", Value: p.entries})
	}
	return webhookconfig.Patch(ctx, r.options.Client, config, changes...)
}
