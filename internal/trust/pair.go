package trust

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// The keys of the Secret.
const (
	CACertKey = "ca.crt"
	CAKeyKey  = "ca.key"
	CertKey   = corev1.TLSCertKey
	KeyKey    = corev1.TLSPrivateKeyKey
)

// CAName is the name of every CA that Graft makes. It never changes: the
// library that mints them replaces a CA of any other name.
const CAName = "graft-ca"

// A Pair is a leaf and its key.
type Pair struct {
	Leaf
	Certificate tls.Certificate
}

// ParsePair reads a Secret's leaf, and verifies it as an API server would at a
// time. Without ca.crt, the last certificate of tls.crt is the root.
func ParsePair(data map[string][]byte, now time.Time) (*Pair, error) {
	if len(data[CertKey]) == 0 || len(data[KeyKey]) == 0 {
		return nil, errors.New("it has no tls.crt or no tls.key")
	}
	certificate, err := tls.X509KeyPair(data[CertKey], data[KeyKey])
	if err != nil {
		return nil, fmt.Errorf("tls.crt and tls.key are not a pair: %w", err)
	}
	chain := ParseCertificates(data[CertKey])
	roots := ParseCertificates(data[CACertKey])
	if len(data[CACertKey]) == 0 && len(data[CAKeyKey]) == 0 {
		roots = chain[len(chain)-1:]
	}
	verified, err := certificate.Leaf.Verify(x509.VerifyOptions{Roots: pool(roots), Intermediates: pool(chain), CurrentTime: now})
	if err != nil {
		return nil, fmt.Errorf("tls.crt does not verify against ca.crt: %w", err)
	}
	chain = verified[0]
	lastToStart := slices.MaxFunc(chain, func(a, b *x509.Certificate) int { return a.NotBefore.Compare(b.NotBefore) })
	firstToEnd := slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	return &Pair{Certificate: certificate, Leaf: Leaf{
		Fingerprint: Fingerprint(certificate.Leaf),
		CA:          newCA(chain[len(chain)-1]),
		NotBefore:   lastToStart.NotBefore,
		NotAfter:    firstToEnd.NotAfter,
	}}, nil
}

// Lacks returns the first of the names that a certificate is not valid for, or "".
func Lacks(certificate *x509.Certificate, names ...string) string {
	for _, name := range names {
		if certificate.VerifyHostname(name) != nil {
			return name
		}
	}
	return ""
}

// ParseBundle returns the CAs in a caBundle.
func ParseBundle(bundle []byte) []CA {
	var cas []CA
	for _, certificate := range ParseCertificates(bundle) {
		cas = append(cas, newCA(certificate))
	}
	return cas
}

// ParseCertificates returns the certificates in PEM text. Like the API server,
// it passes over anything else.
func ParseCertificates(text []byte) []*x509.Certificate {
	var certificates []*x509.Certificate
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil && block.Type == "CERTIFICATE" {
			certificates = append(certificates, certificate)
		}
	}
	return certificates
}

// Fingerprint identifies a certificate. Serial numbers cannot: the library that
// mints them always uses the same ones.
func Fingerprint(certificate *x509.Certificate) string {
	sum := sha256.Sum256(certificate.Raw)
	return hex.EncodeToString(sum[:])
}

// Short abbreviates a fingerprint for people.
func Short(fingerprint string) string { return fingerprint[:min(len(fingerprint), 12)] }

func newCA(certificate *x509.Certificate) CA {
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})
	return CA{Fingerprint: Fingerprint(certificate), NotAfter: certificate.NotAfter, PEM: string(text)}
}

func pool(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}
