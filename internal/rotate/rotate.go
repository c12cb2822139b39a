// Package rotate asks the replicas for new certificates.
//
// It only takes the old ones out of the Secret. The replicas know the names and
// lifetimes, and bring the new ones in as they do at any renewal.
package rotate

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"graft.sh/graft/internal/loop"
	"graft.sh/graft/internal/trust"
)

// A Request is one rotation.
type Request struct {
	Client                   corev1client.CoreV1Interface
	Namespace, Secret, State string
	// CA replaces the CA too. Revoke also ends all trust in every CA so far.
	CA, Revoke bool

	oldLeaf string
}

// Start makes the request.
func (r *Request) Start(ctx context.Context) error {
	secrets, first := r.Client.Secrets(r.Namespace), true
	var revoked *trust.Ledger
	return retry.OnError(retry.DefaultBackoff, loop.LostRace, func() error {
		secret, err := secrets.Get(ctx, r.Secret, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("reading Secret %q in %s: %w", r.Secret, r.Namespace, err)
		}
		cas := trust.ParseCertificates(secret.Data[trust.CACertKey])
		ours := len(cas) > 0 && cas[0].Subject.CommonName == trust.CAName && len(secret.Data[trust.CAKeyKey]) > 0
		if !ours && len(secret.Data[trust.CertKey]) > 0 {
			return fmt.Errorf("the certificate in Secret %q is not Graft's own; with --external-certs, have its issuer replace it", r.Secret)
		}
		if leaves := trust.ParseCertificates(secret.Data[trust.CertKey]); first && len(leaves) > 0 {
			r.oldLeaf = trust.Fingerprint(leaves[0])
		}
		first = false
		// The revocation goes first, so that it holds even if nothing more happens.
		if r.Revoke && revoked == nil {
			if revoked, err = r.revoke(ctx, trust.ParseBundle(secret.Data[trust.CACertKey])); err != nil {
				return err
			}
		}
		if r.Revoke && (len(cas) == 0 || !revoked.IsRevoked(trust.Fingerprint(cas[0]))) {
			return nil // a replica was quicker
		}
		keys := []string{trust.CertKey, trust.KeyKey}
		if r.CA || r.Revoke {
			keys = append(keys, trust.CACertKey, trust.CAKeyKey)
		}
		for _, key := range keys {
			if secret.Data[key] != nil {
				secret.Data[key] = []byte{} // a Secret of the TLS type must keep its keys
			}
		}
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
		return err
	})
}

func (r *Request) revoke(ctx context.Context, inSecret []trust.CA) (*trust.Ledger, error) {
	configMaps := r.Client.ConfigMaps(r.Namespace)
	configMap, ledger, err := trust.ReadLedger(ctx, configMaps, r.State)
	if err != nil {
		return nil, err
	}
	if ledger == nil {
		ledger = &trust.Ledger{}
	}
	for _, entry := range ledger.CAs {
		ledger.Revoke(entry.Fingerprint)
	}
	for _, ca := range inSecret {
		ledger.Revoke(ca.Fingerprint)
	}
	if err := trust.WriteLedger(ctx, configMaps, configMap, ledger); err != nil {
		return nil, err
	}
	return ledger, nil
}

// Wait returns the new leaf once its CA is in the bundle and no revoked one is.
func (r *Request) Wait(ctx context.Context) (leaf *trust.Leaf, err error) {
	err = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		secret, err := r.Client.Secrets(r.Namespace).Get(ctx, r.Secret, metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		_, ledger, err := trust.ReadLedger(ctx, r.Client.ConfigMaps(r.Namespace), r.State)
		pair, unusable := trust.ParsePair(secret.Data, time.Now())
		if err != nil || unusable != nil || pair.Fingerprint == r.oldLeaf {
			return false, err
		}
		leaf = &pair.Leaf
		entry := ledger.Find(pair.CA.Fingerprint)
		return entry != nil && !entry.TrustedAt.IsZero() && (!r.Revoke || len(ledger.CAs) == 1), nil
	})
	return leaf, err
}
