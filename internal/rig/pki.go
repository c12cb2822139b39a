package rig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"slices"
	"time"

	"github.com/open-policy-agent/cert-controller/pkg/rotator"

	"graft.sh/graft/internal/trust"
)

// OwnPair returns a Secret's data as Graft would have made it, with any dates.
func OwnPair(t T, name string, caFrom, from, until time.Time) map[string][]byte {
	return mintPair(t, trust.CAName, name, caFrom, from, until)
}

// CertControllerPair returns what an operator's cert-controller would have made.
func CertControllerPair(t T, caName, name string) map[string][]byte {
	from := time.Now().Add(-time.Hour)
	return mintPair(t, caName, name, from, from, from.AddDate(5, 0, 0))
}

// CertManagerPair returns what cert-manager's self-signed issuer would have made: one
// certificate that is both the root and the leaf.
func CertManagerPair(t T, name string, until time.Time) map[string][]byte {
	leaf := sign(t, &x509.Certificate{DNSNames: []string{name}, NotAfter: until, KeyUsage: x509.KeyUsageDigitalSignature}, nil)
	return map[string][]byte{trust.CACertKey: leaf.pem, trust.CertKey: leaf.pem, trust.KeyKey: leaf.keyPEM(t)}
}

// CertgenPair returns what kube-webhook-certgen would have made: other keys, and none for the CA.
func CertgenPair(t T, name string) map[string][]byte {
	until := time.Now().AddDate(100, 0, 0)
	ca := sign(t, authority("", until), nil)
	leaf := sign(t, &x509.Certificate{DNSNames: []string{name}, NotAfter: until}, ca)
	return map[string][]byte{"ca": ca.pem, "cert": leaf.pem, "key": leaf.keyPEM(t)}
}

func mintPair(t T, caName, name string, caFrom, from, until time.Time) map[string][]byte {
	minter := &rotator.CertRotator{CAName: caName, DNSName: name, ExtKeyUsages: &[]x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	ca := Try(minter.CreateCACert(caFrom, until)).Must(t)
	cert, key, err := minter.CreateCertPEM(ca, from, until)
	Must(t, err)
	return map[string][]byte{trust.CACertKey: ca.CertPEM, trust.CAKeyKey: ca.KeyPEM, trust.CertKey: cert, trust.KeyKey: key}
}

// A CompanyCA issues through an intermediate, and keeps its keys to itself.
type CompanyCA struct {
	// PEM is the root.
	PEM []byte

	t                  T
	root, intermediate *issued
}

type issued struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
	pem         []byte
}

// NewCompanyCA makes a CA.
func NewCompanyCA(t T) *CompanyCA {
	until := time.Now().Add(24 * time.Hour)
	root := sign(t, authority("company root", until), nil)
	return &CompanyCA{PEM: root.pem, t: t, root: root, intermediate: sign(t, authority("company issuer", until), root)}
}

func authority(name string, until time.Time) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name, Organization: []string{"company"}}, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
}

// RootUntil returns another version of the root, with the same key.
func (ca *CompanyCA) RootUntil(until time.Time) []byte {
	template := authority("company root", until)
	template.NotBefore = ca.root.certificate.NotBefore
	der := Try(x509.CreateCertificate(rand.Reader, template, template, ca.root.key.Public(), ca.root.key)).Must(ca.t)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// Issue returns a Secret's data, good for a server or a client.
func (ca *CompanyCA) Issue(name string, until time.Time) map[string][]byte {
	template := &x509.Certificate{NotAfter: until, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}}
	if ip := net.ParseIP(name); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{name}
	}
	leaf := sign(ca.t, template, ca.intermediate)
	chain := slices.Concat(leaf.pem, ca.intermediate.pem)
	return map[string][]byte{trust.CACertKey: ca.PEM, trust.CertKey: chain, trust.KeyKey: leaf.keyPEM(ca.t)}
}

func (i *issued) keyPEM(t T) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: Try(x509.MarshalPKCS8PrivateKey(i.key)).Must(t)})
}

func sign(t T, template *x509.Certificate, parent *issued) *issued {
	template.NotBefore = time.Now().Add(-2 * time.Hour)
	result := &issued{certificate: template, key: Try(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)).Must(t)}
	if parent == nil {
		parent = result
	}
	der := Try(x509.CreateCertificate(rand.Reader, template, parent.certificate, result.key.Public(), parent.key)).Must(t)
	result.certificate = Try(x509.ParseCertificate(der)).Must(t)
	result.pem = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	return result
}
