package certs

import (
	"context"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/open-policy-agent/cert-controller/pkg/rotator"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/trust"
)

const (
	// rotatorPatience is how long the rotator has to mend the Secret. After an
	// outage its own watch may sleep for a minute.
	rotatorPatience = 5 * time.Second
	// backdate allows for API servers whose clocks are behind, as the rotator does.
	backdate = time.Hour
)

// A fault is something wrong with the Secret that the rotator does not see.
type fault struct {
	cause string
	newCA bool
}

func (k *Keeper) secretFault(r *reading, now time.Time) *fault {
	switch {
	case k.options.External:
		return nil
	case r.secret == nil:
		return &fault{cause: "it did not exist"}
	case r.offered != nil && r.view.Ledger.IsRevoked(r.offered.CA.Fingerprint):
		return &fault{"its CA was revoked", true}
	case r.offered != nil && !r.offered.InDate(now):
		return &fault{cause: "the clock has left its certificate's dates"}
	case r.offered != nil && r.caUnreadable:
		return &fault{"its CA's key cannot sign", true}
	case r.offered != nil:
		if name := trust.Lacks(r.offered.Certificate.Leaf, r.names...); name != "" {
			return &fault{cause: "its certificate lacked the name " + name}
		}
	case now.Sub(r.secretSeen) > rotatorPatience, r.premature:
		return &fault{cause: r.unusable.Error()}
	}
	return nil
}

func (k *Keeper) repairSecret(ctx context.Context, r *reading, now time.Time) error {
	fault := k.secretFault(r, now)
	if fault == nil {
		return nil
	}
	var err error
	if r.secret == nil {
		// The rotator fills it in.
		_, err = k.secrets().Create(ctx, &corev1.Secret{ObjectMeta: state.NewMeta(k.options.Secret)}, metav1.CreateOptions{})
	} else {
		secret := r.secret.DeepCopy()
		if err = k.reissue(secret, k.namesAfter(r.secret, r.names), fault.newCA, now); err == nil {
			_, err = k.secrets().Update(ctx, secret, metav1.UpdateOptions{})
		}
	}
	if err != nil {
		return fmt.Errorf("writing Secret %q: %w", k.options.Secret, err)
	}
	if r.view.Ledger != nil { // on a first install nothing was broken
		k.metrics.repairs.WithLabelValues("secret").Inc()
		k.report(ctx, r, corev1.EventTypeWarning, "SecretRepaired", "Rewrote the Secret: %s", fault.cause)
	}
	k.loop.Poke()
	return nil
}

// namesAfter returns the names for the leaf that replaces the one in old. Where
// that lacks a name, replicas of another rollout may have made it, so its names
// are kept too: then neither side has cause to replace the new one. They fall
// away at the next renewal.
func (k *Keeper) namesAfter(old *corev1.Secret, wanted []string) []string {
	names := slices.Clone(wanted)
	if leaves := trust.ParseCertificates(old.Data[trust.CertKey]); len(leaves) > 0 && trust.Lacks(leaves[0], wanted...) != "" {
		for _, name := range leaves[0].DNSNames {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// reissue puts a new leaf in secret, under a new CA if asked or if need be.
func (k *Keeper) reissue(secret *corev1.Secret, names []string, newCA bool, now time.Time) error {
	minter := k.newRotator(names)
	ca, err := readCA(secret.Data)
	if newCA || err != nil || now.Before(ca.Cert.NotBefore) || now.Add(k.options.lookahead()).After(ca.Cert.NotAfter) {
		if ca, err = minter.CreateCACert(now.Add(-backdate), now.Add(k.options.CALifetime)); err != nil {
			return err
		}
	}
	cert, key, err := minter.CreateCertPEM(ca, now.Add(-backdate), now.Add(k.options.CertLifetime))
	if err != nil {
		return err
	}
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	secret.Data[trust.CACertKey], secret.Data[trust.CAKeyKey] = ca.CertPEM, ca.KeyPEM
	secret.Data[trust.CertKey], secret.Data[trust.KeyKey] = cert, key
	return nil
}

// readCA returns the Secret's CA, if the rotator could sign with it.
func readCA(data map[string][]byte) (*rotator.KeyPairArtifacts, error) {
	certificates := trust.ParseCertificates(data[trust.CACertKey])
	block, _ := pem.Decode(data[trust.CAKeyKey])
	if len(certificates) == 0 || block == nil {
		return nil, errors.New("no CA")
	}
	key, err := x509.ParsePKCS1PrivateKey(block.Bytes)
	if err != nil {
		return nil, err
	}
	if public, ok := certificates[0].PublicKey.(*rsa.PublicKey); !ok || !public.Equal(key.Public()) || !certificates[0].IsCA {
		return nil, errors.New("the CA and its key are not a pair")
	}
	return &rotator.KeyPairArtifacts{Cert: certificates[0], Key: key, CertPEM: data[trust.CACertKey], KeyPEM: data[trust.CAKeyKey]}, nil
}

// inspectSecret notes the faults that take parsing to find. The rotator checks
// dates only at the end of its lookahead, and takes any kind of CA key as valid.
func (r *reading) inspectSecret(now time.Time) {
	if r.secret == nil {
		return
	}
	data := r.secret.Data
	r.premature = slices.ContainsFunc(trust.ParseCertificates(slices.Concat(data[trust.CertKey], data[trust.CACertKey])),
		func(certificate *x509.Certificate) bool { return now.Before(certificate.NotBefore) })
	_, err := readCA(data)
	r.caUnreadable = err != nil
}
