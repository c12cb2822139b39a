package certs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/control/watch"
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
	k.reportTargets(ctx, last, r)
	switchErr := k.switchLeaf(ctx)

	// A CA in the bundle is kept if another replica may serve it, and dropped if not. That
	// cannot be decided before the endpoints are known.
	if len(r.view.Bundles) > 0 && errors.Is(k.peers.Err(), watch.ErrSyncing) {
		return fmt.Errorf("%w for the Service's endpoints", loop.ErrNotYet)
	}
	now := k.options.Clock.Now()
	ledger, ledgerErr := k.advanceLedger(ctx, r, now)
	if loop.LostRace(ledgerErr) {
		return ledgerErr
	}
	// If the ledger cannot be written, the stored one can still repair a wiped bundle.
	return errors.Join(k.inject(ctx, r, ledger, now), ledgerErr, switchErr, k.keepSecret(ctx, r, now), k.hindrance(r))
}

// hindrance says why some target cannot be kept. As the error of a sync, it has the loop
// look again every few seconds, which also stands in for a watch that is forbidden.
func (k *Keeper) hindrance(r *reading) error {
	if err := k.targetWatches.Err(); r.blocked() == nil && apierrors.IsForbidden(err) {
		return err
	}
	return r.blocked()
}

// due reports whether time alone has made a sync necessary.
func (k *Keeper) due() bool {
	r, now := k.last.Load(), k.options.Clock.Now()
	if r == nil {
		return false
	}
	becameValid := !r.secret.startsAt.IsZero() && !now.Before(r.secret.startsAt)
	return becameValid || k.options.secretFault(r, now) != nil || k.stateAfter(r, r.view.Ledger) != r.state ||
		!k.rules.Advance(k.view(r, now), now).Equal(r.view.Ledger)
}

// advanceLedger returns the ledger that is stored afterwards.
func (k *Keeper) advanceLedger(ctx context.Context, r *reading, now time.Time) (*trust.Ledger, error) {
	view := k.view(r, now)
	ledger := k.rules.Advance(view, now)
	if leaving := view.Leaving(ledger); len(leaving) > 0 {
		view.InUse, view.Unasked = k.peers.Serving(ctx, leaving, now)
		ledger = k.rules.Advance(view, now)
	}
	configMap := k.stateAfter(r, ledger)
	if configMap == r.state && ledger.Equal(r.view.Ledger) {
		return ledger, nil
	}
	if err := k.cluster.writeLedger(ctx, configMap, ledger); err != nil {
		return r.view.Ledger, err
	}
	k.poke()
	return ledger, nil
}

// stateAfter returns the state with what it should tell those who may not read the Secret. That is r.state if it does.
func (k *Keeper) stateAfter(r *reading, ledger *trust.Ledger) *corev1.ConfigMap {
	if k.description == nil {
		return r.state
	}
	if k.shouldDescribe(r, ledger) {
		return k.description.Annotate(r.state)
	}
	// Only a leaf that is both served and in the Secret counts, so that the replicas agree.
	serving, offered := k.serving.Load(), r.secret.pair
	if serving == nil || offered == nil || !serving.SameAs(&offered.Leaf) || r.described == nil || r.described.Secret != k.options.Secret {
		return r.state
	}
	return state.WithServed(r.state, serving)
}

// shouldDescribe reports whether the state needs this replica's description. A replica that
// is not ready, as in a rollout that is stuck, does not speak for those that are.
func (k *Keeper) shouldDescribe(r *reading, ledger *trust.Ledger) bool {
	if !ledger.HasCAs() || !k.description.Supersedes(r.described) {
		return false
	}
	isFirst := r.described == nil && !k.peers.MayBeReady()
	return isFirst || (k.serving.Load() != nil && k.peers.IncludesThis())
}

// report logs a change and records it as an Event on the Secret.
func (k *Keeper) report(ctx context.Context, r *reading, eventType, reason, format string, args ...any) {
	logr.FromContextOrDiscard(ctx).Info("Certificate event", "reason", reason, "detail", fmt.Sprintf(format, args...))
	if k.options.Events == nil {
		return
	}
	secret := &corev1.ObjectReference{APIVersion: "v1", Kind: "Secret", Namespace: k.options.Namespace, Name: k.options.Secret}
	if stored := r.secret.object; stored != nil {
		secret.UID, secret.ResourceVersion = stored.UID, stored.ResourceVersion
	}
	k.options.Events.Eventf(secret, nil, eventType, reason, reason, format, args...)
}
