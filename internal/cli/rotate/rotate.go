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
	"k8s.io/client-go/util/retry"

	"graft.sh/graft/internal/cli/installation"
	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/trust"
)

// A Request is one rotation.
type Request struct {
	installation.Installation
	// CA replaces the CA too. Revoke also ends all trust in every CA so far.
	CA, Revoke bool

	oldLeaf string
}

// Start asks for the rotation, by emptying the keys of the Secret that are to be replaced.
func (r *Request) Start(ctx context.Context) error {
	if err := r.checkRoom(ctx); err != nil {
		return err
	}
	secrets := r.Client.CoreV1().Secrets(r.Namespace)
	first := true
	var revoked *trust.Ledger
	return retry.OnError(retry.DefaultBackoff, loop.LostRace, func() error {
		secret, err := secrets.Get(ctx, r.Secret, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("reading Secret %q in %s: %w", r.Secret, r.Namespace, err)
		}
		data := trust.StandardKeys(secret.Data)
		cas := trust.ParseCertificates(data[trust.CACertKey])
		ours := r.Mints || (len(cas) > 0 && cas[0].Subject.CommonName == trust.CAName && len(data[trust.CAKeyKey]) > 0)
		if !ours && len(data[trust.CertKey]) > 0 {
			return fmt.Errorf("the certificate in Secret %q is not Graft's own; "+
				"with --external-certs, have its issuer replace it", r.Secret)
		}
		if leaves := trust.ParseCertificates(data[trust.CertKey]); first && len(leaves) > 0 {
			r.oldLeaf = trust.Fingerprint(leaves[0])
		}
		first = false
		// Record the revocation before changing the Secret, so that it holds even if this command dies
		// between the two.
		if r.Revoke && revoked == nil {
			if revoked, err = r.revoke(ctx, trust.ParseBundle(data[trust.CACertKey])); err != nil {
				return err
			}
		}
		if r.Revoke && (len(cas) == 0 || !revoked.IsRevoked(trust.Fingerprint(cas[0]))) {
			return nil // a replica has already replaced the revoked CA
		}
		keys := []string{trust.CertKey, trust.KeyKey}
		if r.CA || r.Revoke {
			keys = append(keys, trust.CACertKey, trust.CAKeyKey)
		}
		for _, key := range keys {
			if data[key] != nil {
				secret.Data[key] = []byte{} // a Secret of the TLS type must keep its keys
			}
		}
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
		return err
	})
}

// checkRoom refuses a new CA that etcd would keep out of a bundle. No replica could start after that.
func (r *Request) checkRoom(ctx context.Context) error {
	if !r.CA && !r.Revoke {
		return nil
	}
	targets, _ := r.ReadTargets(ctx) // a user who may not read them may still rotate
	for _, t := range targets {
		if t.Room(trust.CASize) < 2 {
			return fmt.Errorf("%s has too many entries to hold a second CA; merge or remove some first", t.Ref)
		}
	}
	return nil
}

func (r *Request) revoke(ctx context.Context, inSecret []trust.CA) (*trust.Ledger, error) {
	configMaps := r.Client.CoreV1().ConfigMaps(r.Namespace)
	configMap, ledger, err := state.ReadLedger(ctx, configMaps, r.CAState)
	if err != nil {
		return nil, err
	}
	if ledger == nil {
		ledger = &trust.Ledger{}
	}
	for _, record := range ledger.CAs {
		// Check the ledger as well as the Secret. After a move to external certificates, Graft's old
		// Secret may still be there while someone else's CA is in use.
		cas := trust.ParseCertificates([]byte(record.PEM))
		if !r.Mints && record.ReleasedAt.IsZero() && cas[0].Subject.CommonName != trust.CAName {
			return nil, fmt.Errorf("CA %s is in use and is not Graft's own, and a revocation is for good; "+
				"with --external-certs, have its issuer replace it",
				trust.Short(record.Fingerprint))
		}
		ledger.Revoke(record.Fingerprint)
	}
	for _, ca := range inSecret {
		ledger.Revoke(ca.Fingerprint)
	}
	if err := state.WriteLedger(ctx, configMaps, configMap, ledger); err != nil {
		return nil, err
	}
	return ledger, nil
}

// Wait returns the new leaf once its CA is in the bundle and no revoked one is.
func (r *Request) Wait(ctx context.Context) (leaf *trust.Leaf, err error) {
	err = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		secret, err := r.Client.CoreV1().Secrets(r.Namespace).Get(ctx, r.Secret, metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		_, ledger, err := state.ReadLedger(ctx, r.Client.CoreV1().ConfigMaps(r.Namespace), r.CAState)
		pair, unusable := trust.ParsePair(secret.Data, time.Now())
		if err != nil || unusable != nil || pair.Fingerprint == r.oldLeaf {
			return false, err
		}
		leaf = &pair.Leaf
		if record := ledger.Find(pair.CA.Fingerprint); record == nil || record.TrustedAt.IsZero() {
			return false, nil
		}
		if !r.Revoke {
			return true, nil
		}
		// Replicas update the ledger before the caBundles, so the ledger alone does not show that the
		// revoked CAs are gone.
		targets, err := r.ReadTargets(ctx)
		if err != nil {
			return false, err
		}
		return len(ledger.CAs) == 1 && !holdsRevokedCA(targets, ledger), nil
	})
	return leaf, err
}

// holdsRevokedCA reports whether any caBundle still has a revoked CA in it.
func holdsRevokedCA(targets []*target.Target, ledger *trust.Ledger) bool {
	for _, t := range targets {
		for _, slot := range t.Slots {
			if ledger.RevokedIn(slot.ClientConfig.CABundle) != "" {
				return true
			}
		}
	}
	return false
}
