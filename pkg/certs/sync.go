package certs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/trust"
)

// sync reads the cluster and takes it one step on. Each write brings the next step.
func (k *Keeper) sync(ctx context.Context) error {
	r, err := k.read(ctx)
	if err != nil {
		return err
	}
	last := k.last.Swap(r)
	secretChanged := last == nil || last.secret.version() != r.secret.version()
	if k.options.External && secretChanged && r.secret.unusable != nil && k.serving.Load() != nil {
		k.report(ctx, r, corev1.EventTypeWarning, "UnusableSecret",
			"Still serving the last good certificate: the Secret is not usable: %v", r.secret.unusable)
	}
	k.switchLeaf(ctx)

	// With no ledger, the CAs in the bundle are kept if another replica may serve them,
	// and dropped if not. That cannot be decided before the endpoints are known.
	if r.view.Ledger == nil && len(r.view.Bundles) > 0 && errors.Is(k.peers.Err(), watch.ErrSyncing) {
		return fmt.Errorf("%w for the Service's endpoints", loop.ErrNotYet)
	}
	now := k.options.Clock.Now()
	ledger, ledgerErr := k.advanceLedger(ctx, r, now)
	if loop.LostRace(ledgerErr) {
		return ledgerErr
	}
	// If the ledger cannot be written, the stored one can still repair a wiped bundle.
	return errors.Join(k.inject(ctx, r, ledger.Bundle(), now), ledgerErr, k.repairSecret(ctx, r, now))
}

// due reports whether time alone has made a sync necessary.
func (k *Keeper) due() bool {
	r, now := k.last.Load(), k.options.Clock.Now()
	if r == nil {
		return false
	}
	becameValid := !r.secret.startsAt.IsZero() && !now.Before(r.secret.startsAt)
	return becameValid || k.options.secretFault(r, now) != nil || !k.rules.Advance(k.view(r, now), now).Equal(r.view.Ledger)
}

// advanceLedger returns the ledger that is stored afterwards.
func (k *Keeper) advanceLedger(ctx context.Context, r *reading, now time.Time) (*trust.Ledger, error) {
	ledger := k.rules.Advance(k.view(r, now), now)
	if ledger.Equal(r.view.Ledger) {
		return ledger, nil
	}
	if err := k.cluster.writeLedger(ctx, r.state, ledger); err != nil {
		return r.view.Ledger, err
	}
	k.poke()
	return ledger, nil
}

var errContested = errors.New("another writer keeps changing the caBundle; find it in the configuration's managedFields, and stop it")

// inject gives every entry the bundle.
func (k *Keeper) inject(ctx context.Context, r *reading, bundle []byte, now time.Time) error {
	if len(bundle) == 0 {
		return nil
	}
	differs := func(entry webhookconfig.Entry) bool { return !bytes.Equal(entry.ClientConfig.CABundle, bundle) }
	// If the entries have held this very bundle, someone else has changed them.
	isRepair, inPlace := bytes.Equal(bundle, k.lastBundle), true
	var errs []error
	for _, t := range r.targets {
		if !slices.ContainsFunc(t.Entries, differs) {
			continue
		}
		inPlace = false
		if isRepair && k.repairs.TokensAt(now) < 1 {
			return errContested
		}
		if err := k.cluster.writeBundle(ctx, t, bundle); err != nil {
			errs = append(errs, err)
			continue
		}
		k.poke()
		if isRepair {
			k.repairs.AllowN(now, 1)
			k.metrics.repairs.WithLabelValues("bundle").Inc()
			k.report(ctx, r, corev1.EventTypeWarning, "BundleRepaired", "Restored the caBundle of %s", t.Ref())
		}
	}
	if inPlace {
		k.lastBundle = bundle
	}
	return errors.Join(errs...)
}

// report logs a change and records it as an Event on the Secret.
func (k *Keeper) report(ctx context.Context, r *reading, eventType, reason, format string, args ...any) {
	logr.FromContextOrDiscard(ctx).Info("Certificates changed", "reason", reason, "detail", fmt.Sprintf(format, args...))
	if k.options.Events == nil {
		return
	}
	secret := &corev1.ObjectReference{APIVersion: "v1", Kind: "Secret", Namespace: k.options.Namespace, Name: k.options.Secret}
	if stored := r.secret.object; stored != nil {
		secret.UID, secret.ResourceVersion = stored.UID, stored.ResourceVersion
	}
	k.options.Events.Eventf(secret, nil, eventType, reason, reason, format, args...)
}
