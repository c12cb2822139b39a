package certs

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"graft.sh/graft/internal/trust"
)

// GetCertificate returns the leaf to serve. It fits [tls.Config].
func (k *Keeper) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if pair := k.serving.Load(); pair != nil {
		return &pair.Certificate, nil
	}
	return nil, errors.New("there is no certificate to serve yet")
}

// switchLeaf starts serving the Secret's leaf, if it is time to. It does no I/O, and
// runs beside the loop: the served leaf may expire while a sync waits for the API server.
func (k *Keeper) switchLeaf(ctx context.Context) {
	k.switching.Lock()
	defer k.switching.Unlock()
	r, serving := k.last.Load(), k.serving.Load()
	if r == nil || !k.shouldSwitch(r, serving, k.options.Clock.Now()) {
		return
	}
	next := r.secret.pair
	k.serving.Store(next)
	leaf, ca, expires := trust.Short(next.Fingerprint), trust.Short(next.CA.Fingerprint), next.NotAfter.Format(time.RFC3339)
	switch {
	case serving == nil:
		logr.FromContextOrDiscard(ctx).V(1).Info("Serving a certificate", "leaf", leaf, "ca", ca, "expires", expires)
	case serving.CA.Fingerprint != next.CA.Fingerprint:
		k.metrics.rotations.WithLabelValues("ca").Inc()
		k.report(ctx, r, corev1.EventTypeNormal, "CARotated", "Serving certificate %s of the new CA %s, valid until %s", leaf, ca, expires)
	default:
		k.metrics.rotations.WithLabelValues("leaf").Inc()
		k.report(ctx, r, corev1.EventTypeNormal, "CertificateRotated", "Serving certificate %s, valid until %s", leaf, expires)
	}
}

func (k *Keeper) shouldSwitch(r *reading, serving *trust.Pair, now time.Time) bool {
	offered := r.secret.pair
	if offered == nil || !offered.InDate(now) || (serving != nil && serving.Fingerprint == offered.Fingerprint) {
		return false
	}
	if k.rules.WaitReason(k.view(r, now), now) != "" {
		return false
	}
	if serving == nil || !serving.InDate(now) || k.options.External {
		return true
	}
	// A leaf that has lost a name that an entry points to is about to be reissued.
	return !slices.ContainsFunc(r.names, func(name string) bool {
		return trust.Lacks(offered.Certificate.Leaf, name) != "" && trust.Lacks(serving.Certificate.Leaf, name) == ""
	})
}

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
		return k.synced()
	}
	if failure != nil {
		return fmt.Errorf("%s: %w", problem, failure)
	}
	return errors.New(problem)
}

// staysUntrusted reports whether a CA is missing from the bundle, and no repair will put
// it back. Every replica sees a wiped bundle at once, so they stay ready while one can.
func staysUntrusted(v *trust.View, ca string, failure error) bool {
	repairRefused := apierrors.IsForbidden(failure) || apierrors.IsInvalid(failure)
	dropped := v.Ledger != nil && v.Ledger.Find(ca) == nil
	return !v.Trusts(ca) && (repairRefused || dropped)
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
