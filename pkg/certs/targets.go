package certs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/trust"
)

// A keptTarget is a target whose bundle the Keeper is to keep, as it was read.
type keptTarget struct {
	target.Ref
	// stored is nil if it does not exist. If it may not be read, it is as it was last read, if ever.
	stored *target.Target
	// blocked is the API server's refusal to let the Keeper read or write it.
	// The other targets go on without it.
	blocked error
}

func (t keptTarget) isMissing() bool { return t.stored == nil && t.blocked == nil }

func (k *Keeper) readTargets(ctx context.Context, last *reading) (targets []keptTarget, _ error) {
	for i, ref := range k.targets {
		stored, err := k.cluster.readTarget(ctx, ref)
		if err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
		if err != nil && last.targets != nil {
			stored = last.targets[i].stored // losing a permission does not change the bundle
		}
		targets = append(targets, keptTarget{ref, stored, err})
	}
	return targets, nil
}

// findBlocked tries, as a dry run, each write that the ledger calls for. Every replica then
// sees the same targets as blocked, before any of them counts a CA as trusted without those.
func (k *Keeper) findBlocked(ctx context.Context, targets []keptTarget, ledger *trust.Ledger) {
	for i, t := range targets {
		if t.stored == nil || t.blocked != nil || !ledger.HasCAs() || t.stored.Holds(ledger) {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, dryRunTimeout)
		err := k.cluster.writeBundle(ctx, t.stored, ledger.Bundle(), true)
		cancel()
		if blocks(t.Kind, err) {
			targets[i].blocked = err
		}
	}
}

// dryRunTimeout keeps a webhook that hangs from using up the time of a whole sync.
const dryRunTimeout = 3 * time.Second

// blocks reports whether a failed write may go on failing.
func blocks(kind target.Kind, err error) bool {
	if kind == target.CRD || kind == target.APIService {
		// Unlike webhook configurations these pass through webhooks, which can fail in any way.
		return err != nil && !apierrors.IsConflict(err)
	}
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err)
}

// blocked joins the refusals of all the blocked targets.
func (r *reading) blocked() (err error) {
	for _, t := range r.targets {
		err = errors.Join(err, t.blocked)
	}
	return err
}

// reportTargets names each target that has gone missing, or become blocked, since the last reading.
func (k *Keeper) reportTargets(ctx context.Context, last, r *reading) {
	for i, t := range r.targets {
		switch {
		case t.isMissing() && (last == nil || !last.targets[i].isMissing()):
			k.report(ctx, r, corev1.EventTypeWarning, "TargetMissing", "%s does not exist; it gets the caBundle once it does", t.Ref)
		case t.blocked != nil && (last == nil || last.targets[i].blocked == nil):
			k.report(ctx, r, corev1.EventTypeWarning, "TargetBlocked", "Cannot keep a caBundle: %.900s", t.blocked.Error())
		}
	}
}

// An upkeep is what the loop remembers of one target.
type upkeep struct {
	// held is the last bundle that it rightly had.
	held    []byte
	repairs *rate.Limiter
}

func newUpkeeps(refs []target.Ref) map[target.Ref]*upkeep {
	upkeeps := map[target.Ref]*upkeep{}
	for _, ref := range refs {
		upkeeps[ref] = &upkeep{repairs: webhookconfig.NewRepairLimiter()}
	}
	return upkeeps
}

// inject gives every target that is not blocked the ledger's bundle.
func (k *Keeper) inject(ctx context.Context, r *reading, ledger *trust.Ledger, now time.Time) (err error) {
	for _, t := range r.targets {
		if t.stored != nil && t.blocked == nil && ledger.HasCAs() {
			err = errors.Join(err, k.injectInto(ctx, r, t.stored, ledger, now))
		}
	}
	return err
}

func (k *Keeper) injectInto(ctx context.Context, r *reading, t *target.Target, ledger *trust.Ledger, now time.Time) error {
	upkeep, bundle := k.upkeeps[t.Ref], ledger.Bundle()
	if t.Holds(ledger) {
		upkeep.held = bundle
		return nil
	}
	// If it has held this very bundle, someone else has changed it.
	isRepair := bytes.Equal(bundle, upkeep.held)
	if isRepair && upkeep.repairs.TokensAt(now) < 1 {
		return fmt.Errorf("another writer keeps changing the caBundle of %s; find it in managedFields, and stop it. "+
			"If it is cert-controller in older Pods, use their Secret in place of %q. "+
			"If it is cert-manager, remove the annotation cert-manager.io/inject-ca-from", t.Ref, k.options.Secret)
	}
	if err := k.cluster.writeBundle(ctx, t, bundle, false); err != nil {
		return err
	}
	upkeep.held = bundle
	k.poke()
	if isRepair {
		upkeep.repairs.AllowN(now, 1)
		k.metrics.repairs.WithLabelValues("bundle").Inc()
		k.report(ctx, r, corev1.EventTypeWarning, "BundleRepaired", "Restored the caBundle of %s", t.Ref)
	}
	return nil
}
