package rig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"

	"github.com/open-policy-agent/cert-controller/pkg/rotator"

	"graft.sh/graft/internal/trust"
)

// OwnPair returns a Secret's data as Graft would have made it, with any dates.
func OwnPair(t T, name string, caFrom, from, until time.Time) map[string][]byte {
	minter := &rotator.CertRotator{CAName: trust.CAName, DNSName: name, ExtKeyUsages: &[]x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	ca := Try(minter.CreateCACert(caFrom, until)).Must(t)
	cert, key, err := minter.CreateCertPEM(ca, from, until)
	Must(t, err)
	return map[string][]byte{trust.CACertKey: ca.CertPEM, trust.CAKeyKey: ca.KeyPEM, trust.CertKey: cert, trust.KeyKey: key}
}

// A CompanyCA issues through an intermediate, and keeps its keys to itself.
type CompanyCA struct {
	// PEM is the root.
	PEM []byte

	t            T
	intermediate *issued
}

type issued struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
	pem         []byte
}

// NewCompanyCA makes a CA.
func NewCompanyCA(t T) *CompanyCA {
	authority := func(name string) *x509.Certificate {
		return &x509.Certificate{
			Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(24 * time.Hour),
			IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		}
	}
	root := sign(t, authority("company root"), nil)
	return &CompanyCA{PEM: root.pem, t: t, intermediate: sign(t, authority("company issuer"), root)}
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
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: Try(x509.MarshalPKCS8PrivateKey(leaf.key)).Must(ca.t)})
	return map[string][]byte{trust.CACertKey: ca.PEM, trust.CertKey: append(leaf.pem, ca.intermediate.pem...), trust.KeyKey: key}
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
