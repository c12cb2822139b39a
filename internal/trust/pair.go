package trust

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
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

// CertgenKeys maps the keys of the Secret to those that kube-webhook-certgen uses in their place.
func CertgenKeys() map[string]string {
	return map[string]string{CACertKey: "ca", CertKey: "cert", KeyKey: "key"}
}

// StandardKeys returns a Secret's data, with what kube-webhook-certgen wrote also under the usual keys.
func StandardKeys(data map[string][]byte) map[string][]byte {
	standard := map[string][]byte{}
	for key, certgenKey := range CertgenKeys() {
		standard[key] = data[certgenKey]
	}
	maps.Copy(standard, data)
	return standard
}

// CAName is the name of the CAs that Graft makes, unless it has adopted one of another name.
// It never changes: cert-controller, which an operator may go back to, replaces a CA whose name it does not expect.
const CAName = "graft-ca"

// CASize is a little more than the bytes that one of Graft's CAs takes up in a bundle.
const CASize = 1200

// A Pair is a leaf and its key.
type Pair struct {
	Leaf
	Certificate tls.Certificate
}

// Chain returns the leaf and its intermediates, as PEM.
func (p *Pair) Chain() (text []byte) {
	for _, raw := range p.Certificate.Certificate {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: raw})...)
	}
	return text
}

// ParsePair reads a Secret's leaf, and verifies it as an API server would at a
// time. Without ca.crt, the last certificate of tls.crt is the root.
func ParsePair(data map[string][]byte, now time.Time) (*Pair, error) {
	data = StandardKeys(data)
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
	// While a root or an intermediate is being renewed, both its versions may be there.
	chain = slices.MaxFunc(verified, func(a, b []*x509.Certificate) int { return slices.CompareFunc(ends(a), ends(b), time.Time.Compare) })
	lastToStart := slices.MaxFunc(chain, func(a, b *x509.Certificate) int { return a.NotBefore.Compare(b.NotBefore) })
	return &Pair{Certificate: certificate, Leaf: Leaf{
		Fingerprint: Fingerprint(certificate.Leaf),
		CA:          newCA(chain[len(chain)-1]),
		NotBefore:   lastToStart.NotBefore,
		NotAfter:    ends(chain)[0],
	}}, nil
}

// ends returns when each certificate of a chain expires, the earliest first.
func ends(chain []*x509.Certificate) (times []time.Time) {
	for _, certificate := range chain {
		times = append(times, certificate.NotAfter)
	}
	slices.SortFunc(times, time.Time.Compare)
	return times
}

// Verifies reports whether a client that trusts the CA would accept a served chain at a time.
func (ca CA) Verifies(chain []*x509.Certificate, now time.Time) bool {
	if len(chain) == 0 {
		return false
	}
	roots := pool(ParseCertificates([]byte(ca.PEM)))
	_, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: pool(chain), CurrentTime: now})
	return err == nil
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
