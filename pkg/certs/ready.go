package certs

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"graft.sh/graft/internal/control/endpoints"
	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/trust"
)

// Ready says why the API server would not trust this replica, or returns nil.
// It makes no API call, and losing the API server does not change its answer.
func (k *Keeper) Ready() error {
	serving, last, now := k.serving.Load(), k.last.Load(), k.options.Clock.Now()
	var failure error
	if stored := k.failure.Load(); stored != nil {
		failure = *stored
	}
	var problem string
	switch {
	case last == nil:
		problem = "starting"
	case serving == nil:
		problem = "nothing to serve yet: " + k.explainWait(last, now)
	case !serving.InDate(now):
		problem = fmt.Sprintf("the served certificate is valid only from %s to %s: %s",
			serving.NotBefore.Format(time.RFC3339), serving.NotAfter.Format(time.RFC3339), k.explainWait(last, now))
	case staysUntrusted(&last.view, serving.CA.Fingerprint, failure):
		problem = "the caBundle does not hold the CA of the served certificate"
	default:
		return k.started()
	}
	if failure != nil {
		return fmt.Errorf("%s: %w", problem, failure)
	}
	return errors.New(problem)
}

// staysUntrusted reports whether a CA is missing from the bundles, and no repair will put
// it back. Every replica sees a wiped bundle at once, so they stay ready while one can
// repair it. They also stay ready for the other targets, if only some are blocked.
func staysUntrusted(v *trust.View, ca string, failure error) bool {
	dropped := v.Ledger != nil && v.Ledger.Find(ca) == nil
	noLedger := v.Ledger == nil && apierrors.IsForbidden(failure)
	return v.TrustedNowhere(ca) || (!v.Trusts(ca) && (dropped || noLedger))
}

// checkStarted holds back a starting replica until its watches work.
//
// A target that is out of reach does that only for the settle time, in which a permission that
// was applied with the Deployment arrives. After that the other targets are better served than not.
func (k *Keeper) checkStarted() error {
	if err := k.watches.Err(); err != nil {
		return err
	}
	r := k.last.Load()
	err := cmp.Or(r.blocked(), k.targetWatches.Err())
	othersToServe := len(r.view.Bundles) > 0 && !errors.Is(err, watch.ErrSyncing)
	if othersToServe && k.options.Clock.Since(k.startedAt) >= k.options.Settle {
		return nil
	}
	return err
}

// CheckAddress says why the API server would not reach a server that listens on a port, or
// returns nil. It follows the targets to the Service, and the Service to this Pod. A
// health.Server calls it. Like [Keeper.Ready], it makes no API call.
func (k *Keeper) CheckAddress(port int32) error {
	r := k.last.Load()
	if r == nil {
		return errors.New("starting")
	}
	// The Service must have every port that a target names. One of them must lead here,
	// and the others may be for other servers in the Pod.
	ports := k.servicePorts(r)
	var elsewhere []error
	for _, servicePort := range slices.Sorted(maps.Keys(ports)) {
		switch err := k.service.Leads(servicePort, port); {
		case errors.Is(err, endpoints.ErrOtherPort):
			elsewhere = append(elsewhere, err)
		case err != nil:
			return fmt.Errorf("for %s, %w", ports[servicePort], err)
		}
	}
	if len(elsewhere) < len(ports) {
		return nil
	}
	return errors.Join(elsewhere...)
}

// servicePorts returns the ports of the Service that the targets point to, each with one such target.
func (k *Keeper) servicePorts(r *reading) map[int32]target.Ref {
	ports := map[int32]target.Ref{}
	for _, t := range r.targets {
		for i := 0; t.stored != nil && i < len(t.stored.Slots); i++ {
			service := t.stored.Slots[i].ClientConfig.Service
			if service != nil && service.Namespace == k.options.Namespace && service.Name == k.options.Service {
				ports[ptr.Deref(service.Port, 443)] = t.Ref
			}
		}
	}
	return ports
}

func (k *Keeper) explainWait(r *reading, now time.Time) string {
	view := k.view(r, now)
	if view.Offered == nil {
		cause := cmp.Or(r.secret.unusable, errors.New("its certificate has expired"))
		return fmt.Sprintf("Secret %q is not usable: %v", k.options.Secret, cause)
	}
	if reason := k.rules.WaitReason(view, now); reason != "" {
		return "the Secret's certificate must wait: " + reason
	}
	return "the Secret's certificate is about to be served"
}
