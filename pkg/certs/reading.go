package certs

import (
	"context"
	"net"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/trust"
)

// A reading is the cluster at one moment. It never changes once made.
type reading struct {
	targets []*target
	state   *corev1.ConfigMap
	secret  storedSecret
	// secretSince is when this version of the Secret was first read.
	secretSince time.Time
	// view lacks what [Keeper.view] adds.
	view trust.View
	// names are the Keeper's own and those that the entries point to.
	names []string
}

// read goes in the order that package trust demands.
func (k *Keeper) read(ctx context.Context) (_ *reading, err error) {
	r := &reading{names: slices.Clone(k.options.Names)}
	for _, ref := range k.options.configurations() {
		t, err := k.cluster.readTarget(ctx, ref)
		if err != nil {
			return nil, err
		}
		if t != nil {
			r.addTarget(t)
		}
	}
	if r.state, r.view.Ledger, err = k.cluster.readLedger(ctx); err != nil {
		return nil, err
	}
	if r.secret, err = k.cluster.readSecret(ctx); err != nil {
		return nil, err
	}

	r.secretSince = k.options.Clock.Now()
	if last := k.last.Load(); last != nil {
		r.view.Revoked = last.view.Revoked
		if last.secret.version() == r.secret.version() {
			r.secretSince = last.secretSince
		}
	}
	if r.view.Ledger != nil {
		r.view.Revoked = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.view.Revoked, r.view.Ledger.Revoked))))
	}
	return r, nil
}

func (r *reading) addTarget(t *target) {
	r.targets = append(r.targets, t)
	r.view.Bundles = append(r.view.Bundles, t.cas...)
	for _, entry := range t.Entries {
		if name := webhookconfig.Host(entry); name != "" && net.ParseIP(name) == nil && !slices.Contains(r.names, name) {
			r.names = append(r.names, name)
		}
	}
}

// view joins a reading with what this replica knows of itself.
func (k *Keeper) view(r *reading, now time.Time) *trust.View {
	view := r.view
	view.OthersReady = k.peers.MayBeReady()
	if offered := r.secret.pair; offered != nil && offered.InDate(now) {
		view.Offered = &offered.Leaf
	}
	if serving := k.serving.Load(); serving != nil {
		view.Serving = &serving.Leaf
	}
	return &view
}

// Bundle reads the caBundle that entries should carry, for a program that
// writes its own entries. Read the configuration first, and write it with its
// resourceVersion. The bundle is empty until there is a CA.
func (k *Keeper) Bundle(ctx context.Context) ([]byte, error) {
	_, ledger, err := k.cluster.readLedger(ctx)
	return ledger.Bundle(), err
}
