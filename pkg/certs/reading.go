package certs

import (
	"cmp"
	"context"
	"net"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/trust"
)

// A reading is the cluster at one moment. It never changes once made.
type reading struct {
	// targets has one item for each in the options.
	targets []keptTarget
	state   *corev1.ConfigMap
	// described is what the state says of its Keepers. It may be nil.
	described *state.Keeper
	secret    storedSecret
	// view lacks what [Keeper.view] adds.
	view trust.View
	// names are the Keeper's own and those that the targets point to.
	names []string
	// caName is the name for a new CA.
	caName string
}

// read goes in the order that package trust demands.
func (k *Keeper) read(ctx context.Context) (_ *reading, err error) {
	r, last := &reading{names: slices.Clone(k.options.Names)}, cmp.Or(k.last.Load(), &reading{})
	if r.targets, err = k.readTargets(ctx, last); err != nil {
		return nil, err
	}
	if r.state, r.view.Ledger, err = k.cluster.readLedger(ctx); err != nil {
		return nil, err
	}
	if r.secret, err = k.cluster.readSecret(ctx); err != nil {
		return nil, err
	}
	k.findBlocked(ctx, r.targets, r.view.Ledger)
	for _, t := range r.targets {
		r.addTarget(t)
	}

	r.described = state.ReadKeeper(r.state)
	// A CA keeps the name of the one before it. Pods that still run cert-controller, or run it
	// again, would replace a CA of any other name.
	r.caName = cmp.Or(r.secret.caName, last.caName)
	if r.caName == "" {
		r.caName = cmp.Or(mintedName(r.view.Ledger.Bundle()), trust.CAName)
	}
	r.view.Revoked = last.view.Revoked
	if r.view.Ledger != nil {
		r.view.Revoked = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.view.Revoked, r.view.Ledger.Revoked))))
	}
	return r, nil
}

func (r *reading) addTarget(t keptTarget) {
	switch {
	case t.stored == nil && t.blocked != nil:
		r.view.Blocked = append(r.view.Blocked, nil)
		return
	case t.stored == nil:
		return
	case t.blocked != nil:
		r.view.Blocked = append(r.view.Blocked, t.stored.Bundles...)
	default:
		r.view.Bundles = append(r.view.Bundles, t.stored.Bundles...)
	}
	for _, slot := range t.stored.Slots {
		if name := webhookconfig.Host(slot.Entry); name != "" && net.ParseIP(name) == nil && !slices.Contains(r.names, name) {
			r.names = append(r.names, name)
		}
	}
	if pair := r.secret.pair; pair != nil {
		room := max(t.stored.Room(len(pair.CA.PEM)), 1)
		r.view.Room = min(room, cmp.Or(r.view.Room, room))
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
