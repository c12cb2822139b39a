package certs

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"slices"
	"time"

	"github.com/open-policy-agent/cert-controller/pkg/rotator"
	corev1 "k8s.io/api/core/v1"

	"graft.sh/graft/internal/trust"
)

// backdate allows for API servers whose clocks are behind.
const backdate = time.Hour

// An order says what to mint.
type order struct {
	// names are the leaf's, and caName is for a CA that has to be made.
	names  []string
	caName string
	newCA  bool
}

// mint puts a new leaf in secret. The CA is new too if that is asked for, or if the
// present one cannot sign or is itself due for renewal.
func (o Options) mint(secret *corev1.Secret, wanted order) error {
	// cert-controller only mints. Its own loop would replace the bundle with no overlap, and could stop the process.
	minter := &rotator.CertRotator{
		CAName: wanted.caName, CAOrganization: "graft", DNSName: wanted.names[0],
		ExtraDNSNames: wanted.names[1:], ExtKeyUsages: new(o.usages()),
	}
	now := o.Clock.Now()
	ca, err := readCA(secret.Data)
	if wanted.newCA || err != nil || now.Before(ca.Cert.NotBefore) || now.Add(o.lookahead()).After(ca.Cert.NotAfter) {
		if ca, err = minter.CreateCACert(now.Add(-backdate), now.Add(o.CALifetime)); err != nil {
			return err
		}
	}
	cert, key, err := minter.CreateCertPEM(ca, now.Add(-backdate), now.Add(o.CertLifetime))
	if err != nil {
		return err
	}
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	secret.Data[trust.CACertKey], secret.Data[trust.CAKeyKey] = ca.CertPEM, ca.KeyPEM
	secret.Data[trust.CertKey], secret.Data[trust.KeyKey] = cert, key
	updateCertgenKeys(secret.Data)
	return nil
}

// updateCertgenKeys keeps the keys that kube-webhook-certgen left in step with the new
// ones, so that a Pod that still mounts them serves what the bundle trusts.
func updateCertgenKeys(data map[string][]byte) {
	for key, certgenKey := range trust.CertgenKeys() {
		if _, left := data[certgenKey]; left {
			data[certgenKey] = data[key]
		}
	}
}

// mintedName returns the name that cert-controller gave the first CA in some PEM text. It is
// empty if another tool made that CA: only cert-controller repeats the name as a DNS name.
func mintedName(text []byte) string {
	cas := trust.ParseCertificates(text)
	if len(cas) == 0 || !cas[0].IsCA || !slices.Equal(cas[0].DNSNames, []string{cas[0].Subject.CommonName}) {
		return ""
	}
	return cas[0].Subject.CommonName
}

// namesAfter returns the names for the leaf that replaces the one in old.
//
// If the old leaf lacks a wanted name, replicas of another rollout may have made it,
// with names of their own. Those are kept too, so that neither side has cause to replace
// the new leaf. They fall away at the next renewal.
func namesAfter(old *corev1.Secret, wanted []string) []string {
	names := slices.Clone(wanted)
	leaves := trust.ParseCertificates(trust.StandardKeys(old.Data)[trust.CertKey])
	if len(leaves) == 0 || trust.Lacks(leaves[0], wanted...) == "" {
		return names
	}
	for _, name := range leaves[0].DNSNames {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// readCA returns the Secret's CA, if it can sign.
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
