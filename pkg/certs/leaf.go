package certs

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"

	"graft.sh/graft/internal/trust"
)

// GetCertificate returns the leaf to serve. It fits [tls.Config].
func (k *Keeper) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if pair := k.serving.Load(); pair != nil {
		return &pair.Certificate, nil
	}
	return nil, errors.New("there is no certificate to serve yet")
}

// switchLeaf starts serving the Secret's leaf, if it is time to. Only a handOver does I/O or fails. Without
// one it also runs beside the loop: the served leaf may expire while a sync waits for the API server.
func (k *Keeper) switchLeaf(ctx context.Context) error {
	k.switching.Lock()
	defer k.switching.Unlock()
	r, serving := k.last.Load(), k.serving.Load()
	if r == nil || !k.shouldSwitch(r, serving, k.options.Clock.Now()) {
		return nil
	}
	if err := k.handOver(ctx, r); err != nil {
		return err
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
	return nil
}

func (k *Keeper) shouldSwitch(r *reading, serving *trust.Pair, now time.Time) bool {
	offered := r.secret.pair
	if offered == nil || !offered.InDate(now) || (serving != nil && serving.SameAs(&offered.Leaf)) {
		return false
	}
	if k.options.lacksUsage(offered.Certificate.Leaf) || k.rules.WaitReason(k.view(r, now), now) != "" {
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
