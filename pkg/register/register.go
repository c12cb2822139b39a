// Package register wrote Graft's webhook entries.
//
// Deprecated: that is now a private part of graft serve. This package only keeps the
// released names working. For a webhook of your own, use packages certs and health.
package register

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/handover"
	"graft.sh/graft/internal/serve/registration"
)

// Settings are what, beside the policies, decides the entries.
type Settings = registration.Settings

// Options configure a Registrar.
type Options struct {
	Settings
	Client kubernetes.Interface
	// Name is the name of both configurations.
	Name string
	// Version is Graft's. Releases may make different entries of one policy.
	Version string
	Rollout *registration.Rollout
	// Policies reads the policies afresh, with a digest of their files.
	Policies func(context.Context) ([]*policy.Spec, string, error)
	// Behind is called while the entries cannot be brought up to date.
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
	options Options
	inner   *registration.Registrar
}

// New returns a Registrar that has yet to be run.
func New(o Options) *Registrar {
	return &Registrar{o, registration.New(registration.Options{
		Settings: o.Settings, Client: o.Client, Name: o.Name, Version: o.Version, Rollout: o.Rollout,
		Policies: policies(o.Policies), Bundle: o.Bundle, Events: o.Events, Clock: clock.RealClock{},
	})}
}

// Ready fails until the entries have been in place once.
func (r *Registrar) Ready() error { return r.inner.Ready() }

// Poke says that the policies have changed.
func (r *Registrar) Poke() { r.inner.Poke() }

// Run keeps the entries until ctx ends.
func (r *Registrar) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { r.inner.Run(ctx) })
	wait.UntilWithContext(ctx, func(context.Context) {
		some, this := r.options.Reachable()
		r.inner.SetReach(registration.Reach{Some: some, This: this})
		if r.inner.Err() != nil && r.options.Behind != nil {
			r.options.Behind()
		}
	}, registration.Tick)
	running.Wait()
}

type policies func(context.Context) ([]*policy.Spec, string, error)

func (p policies) Fresh(ctx context.Context) ([]*policy.Spec, string, error) { return p(ctx) }
func (policies) NoteEntries(handover.Entries)                                {}
