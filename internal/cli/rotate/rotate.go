// Package rotate asks the replicas for new certificates.
//
// It only takes the old ones out of the Secret. The replicas know the names and
// lifetimes, and bring the new ones in as they do at any renewal. A Secret that no
// replica would fill again is never written.
package rotate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"

	"graft.sh/graft/internal/control/endpoints"

	corev1 "k8s.io/api/core/v1"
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
	// CA replaces the CA too. Revoke also ends all trust in every CA so far or, if the Secret
	// is its issuer's, in those that have left it.
	CA, Revoke bool

	oldLeaf string
}

// Start asks for the rotation.
func (r *Request) Start(ctx context.Context) error {
	switch {
	case r.Mints:
		return r.emptySecret(ctx)
	case r.Follows && r.Revoke:
		return r.revokeFormerCAs(ctx)
	case r.Follows:
		return fmt.Errorf("the certificate in Secret %q is not Graft's own; have its issuer replace it", r.Secret)
	default:
		return fmt.Errorf("no replica in %s is known to keep Secret %q, so nothing would fill it again; run graft status",
			r.Namespace, r.Secret)
	}
}

func (r *Request) readSecret(ctx context.Context) (*corev1.Secret, error) {
	secret, err := r.Client.CoreV1().Secrets(r.Namespace).Get(ctx, r.Secret, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading Secret %q in %s: %w", r.Secret, r.Namespace, err)
	}
	return secret, nil
}

// emptySecret empties the keys that are to be replaced.
func (r *Request) emptySecret(ctx context.Context) error {
	if err := r.checkRoom(ctx); err != nil {
		return err
	}
	first := true
	var revoked *trust.Ledger
	return retry.OnError(retry.DefaultBackoff, loop.LostRace, func() error {
		secret, err := r.readSecret(ctx)
		if err != nil {
			return err
		}
		data := trust.StandardKeys(secret.Data)
		if leaves := trust.ParseCertificates(data[trust.CertKey]); first && len(leaves) > 0 {
			r.oldLeaf = trust.Fingerprint(leaves[0])
		}
		first = false
		// Record the revocation before changing the Secret, so that it holds even if this command dies
		// between the two.
		cas := trust.ParseBundle(data[trust.CACertKey])
		if r.Revoke && revoked == nil {
			ledger, err := r.revokeAll(ctx, cas)
			if err != nil {
				return err
			}
			revoked = ledger
		}
		if r.Revoke && (len(cas) == 0 || !revoked.IsRevoked(cas[0].Fingerprint)) {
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
		_, err = r.Client.CoreV1().Secrets(r.Namespace).Update(ctx, secret, metav1.UpdateOptions{})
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

func (r *Request) revokeAll(ctx context.Context, inSecret []trust.CA) (*trust.Ledger, error) {
	return r.editLedger(ctx, func(ledger *trust.Ledger) error {
		for _, record := range ledger.CAs {
			ledger.Revoke(record.Fingerprint)
		}
		for _, ca := range inSecret {
			ledger.Revoke(ca.Fingerprint)
		}
		return nil
	})
}

// revokeFormerCAs ends trust in the CAs that an issuer has taken out of its Secret.
func (r *Request) revokeFormerCAs(ctx context.Context) error {
	return retry.OnError(retry.DefaultBackoff, loop.LostRace, func() error {
		// The Secret is read after the ledger, so a CA that has just come cannot seem to have left.
		_, err := r.editLedger(ctx, func(ledger *trust.Ledger) error {
			secret, err := r.readSecret(ctx)
			if err != nil {
				return err
			}
			pair, err := trust.ParsePair(secret.Data, time.Now())
			if err != nil {
				return fmt.Errorf("nothing is revoked while Secret %q is not usable: %w", r.Secret, err)
			}
			inSecret := append(trust.ParseBundle(trust.StandardKeys(secret.Data)[trust.CACertKey]), pair.CA)
			former := slices.DeleteFunc(slices.Clone(ledger.CAs), func(record trust.Record) bool {
				return slices.ContainsFunc(inSecret, func(ca trust.CA) bool { return ca.Fingerprint == record.Fingerprint })
			})
			if len(former) == 0 {
				return fmt.Errorf("every CA that is trusted is still in Secret %q, which is not Graft's own; "+
					"have its issuer take out the one that has leaked, and run this again", r.Secret)
			}
			for _, record := range former {
				ledger.Revoke(record.Fingerprint)
			}
			return nil
		})
		return err
	})
}

func (r *Request) editLedger(ctx context.Context, edit func(*trust.Ledger) error) (*trust.Ledger, error) {
	configMaps := r.Client.CoreV1().ConfigMaps(r.Namespace)
	configMap, ledger, err := state.ReadLedger(ctx, configMaps, r.CAState)
	if err != nil {
		return nil, err
	}
	ledger = cmp.Or(ledger, &trust.Ledger{})
	if err := edit(ledger); err != nil {
		return nil, err
	}
	return ledger, state.WriteLedger(ctx, configMaps, configMap, ledger)
}

// Wait returns the leaf to be served, once its CA is in the bundle and no revoked one is.
func (r *Request) Wait(ctx context.Context) (leaf *trust.Leaf, err error) {
	err = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		secret, err := r.readSecret(ctx)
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
		return ledger.RevokedIn(ledger.Bundle()) == "" && !holdsRevokedCA(targets, ledger), nil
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

// CutOff says what a revocation does to the Pods of an adopted Service, given as NAMESPACE/SERVICE.
func CutOff(ctx context.Context, client kubernetes.Interface, service string) string {
	namespace, name, _ := strings.Cut(service, "/")
	all, err := endpoints.List(ctx, client, namespace, name)
	if err != nil {
		return fmt.Sprintf("This cuts off every Pod of %s until it has loaded the new certificate. They cannot be named: %v", service, err)
	}
	var pods []string
	for _, endpoint := range all {
		pods = append(pods, endpoints.Name(endpoint))
	}
	return "This cuts off these Pods until they have loaded the new certificate, which takes up to 90 s unless you restart them: " +
		cmp.Or(strings.Join(pods, ", "), "none")
}
