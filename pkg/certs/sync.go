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
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/trust"
)

// sync reads the cluster and takes it one step on. Each write comes back as a
// watch event, which brings the next step.
func (k *Keeper) sync(ctx context.Context) error {
	r, err := k.read(ctx)
	if err != nil {
		return err
	}
	if last := k.last.Swap(r); k.options.External && r.unusable != nil && (last == nil || last.secretSeen != r.secretSeen) && k.serving.Load() != nil {
		k.report(ctx, r, corev1.EventTypeWarning, "UnusableSecret", "Still serving the last good certificate: the Secret is not usable: %v", r.unusable)
	}
	now := time.Now()
	k.choose(ctx, r, now)

	// Until the peers are known, a CA that they serve could pass for a stranger's,
	// and a stranger's for theirs.
	if r.view.Ledger == nil && len(r.view.Bundles) > 0 && errors.Is(k.peers.Err(), watch.ErrSyncing) {
		return fmt.Errorf("%w for the Service's endpoints", loop.ErrNotYet)
	}
	ledger := k.rules.Advance(k.view(r, now), now)
	var ledgerErr error
	if !ledger.Equal(r.view.Ledger) {
		if ledgerErr = state.WriteLedger(ctx, k.configMaps(), r.state, ledger); loop.LostRace(ledgerErr) {
			return ledgerErr
		} else if ledgerErr != nil {
			ledger = r.view.Ledger // a wiped bundle can still be repaired
		} else {
			k.loop.Poke()
		}
	}
	return errors.Join(k.inject(ctx, r, ledger.Bundle()), ledgerErr, k.repairSecret(ctx, r, now))
}

// due reports whether time alone has made a write necessary. It also switches
// to a leaf that has settled, which must not wait for the API server.
func (k *Keeper) due(ctx context.Context) bool {
	r, now := k.last.Load(), time.Now()
	if r == nil {
		return false
	}
	k.choose(ctx, r, now)
	if k.options.External && r.offered == nil && r.secret != nil {
		// Its certificate may have been waiting for its first day.
		if _, err := k.parseSecret(r.secret, now); err == nil {
			return true
		}
	}
	return k.secretFault(r, now) != nil || !k.rules.Advance(k.view(r, now), now).Equal(r.view.Ledger)
}

// choose starts serving the Secret's leaf, if it is time to.
func (k *Keeper) choose(ctx context.Context, r *reading, now time.Time) {
	view, serving := k.view(r, now), k.serving.Load()
	if view.Offered == nil || (serving != nil && serving.Fingerprint == r.offered.Fingerprint) || k.rules.WaitReason(view, now) != "" {
		return
	}
	// A leaf that lost a registered name is about to be reissued.
	if serving != nil && !k.options.External && serving.InDate(now) && slices.ContainsFunc(r.names, func(name string) bool {
		return trust.Lacks(r.offered.Certificate.Leaf, name) != "" && trust.Lacks(serving.Certificate.Leaf, name) == ""
	}) {
		return
	}
	k.serving.Store(r.offered)
	leaf, ca, expires := trust.Short(r.offered.Fingerprint), trust.Short(r.offered.CA.Fingerprint), r.offered.NotAfter.Format(time.RFC3339)
	switch {
	case serving == nil:
		logr.FromContextOrDiscard(ctx).V(1).Info("Serving a certificate", "leaf", leaf, "ca", ca, "expires", expires)
	case serving.CA.Fingerprint != r.offered.CA.Fingerprint:
		k.metrics.rotations.WithLabelValues("ca").Inc()
		k.report(ctx, r, corev1.EventTypeNormal, "CARotated", "Serving certificate %s of the new CA %s, valid until %s", leaf, ca, expires)
	default:
		k.metrics.rotations.WithLabelValues("leaf").Inc()
		k.report(ctx, r, corev1.EventTypeNormal, "CertificateRotated", "Serving certificate %s, valid until %s", leaf, expires)
	}
}

var errContested = errors.New("another writer keeps changing the caBundle; find it in the configuration's managedFields, and stop it")

// inject gives every entry the bundle.
func (k *Keeper) inject(ctx context.Context, r *reading, bundle []byte) error {
	if len(bundle) == 0 {
		return nil
	}
	// If the entries have held this very bundle, someone else has changed them.
	isRepair, inPlace := bytes.Equal(bundle, k.lastBundle), true
	var errs []error
	for _, config := range r.configs {
		var changes []webhookconfig.Change
		for i, entry := range config.Entries {
			if !bytes.Equal(entry.ClientConfig.CABundle, bundle) {
				changes = append(changes, webhookconfig.Change{Path: fmt.Sprintf("/webhooks/%d/clientConfig/caBundle", i), Value: bundle})
			}
		}
		if changes == nil {
			continue
		}
		inPlace = false
		if isRepair && k.repairs.Tokens() < 1 {
			return errContested
		}
		if err := webhookconfig.Patch(ctx, k.client, config, changes...); err != nil {
			errs = append(errs, err)
			continue
		}
		k.loop.Poke()
		if isRepair {
			k.repairs.Allow()
			k.metrics.repairs.WithLabelValues("bundle").Inc()
			k.report(ctx, r, corev1.EventTypeWarning, "BundleRepaired", "Restored the caBundle of %s", config.Ref())
		}
	}
	if inPlace {
		k.lastBundle = bundle
	}
	return errors.Join(errs...)
}

// isRefusal reports whether trying again will not help.
func isRefusal(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) }

// report logs a change and records it as an Event on the Secret.
func (k *Keeper) report(ctx context.Context, r *reading, eventType, reason, format string, args ...any) {
	logr.FromContextOrDiscard(ctx).Info("Certificates changed", "reason", reason, "detail", fmt.Sprintf(format, args...))
	if k.options.Events == nil {
		return
	}
	secret := &corev1.ObjectReference{APIVersion: "v1", Kind: "Secret", Namespace: k.options.Namespace, Name: k.options.Secret}
	if r.secret != nil {
		secret.UID, secret.ResourceVersion = r.secret.UID, r.secret.ResourceVersion
	}
	k.options.Events.Eventf(secret, nil, eventType, reason, reason, format, args...)
}
