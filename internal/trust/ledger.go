package trust

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// LedgerKey is the ledger's key in its ConfigMap.
	LedgerKey     = "ledger.json"
	ledgerVersion = 1
)

// ErrNewerFormat means that a later release wrote the ledger. It is left alone.
var ErrNewerFormat = errors.New("written in a newer format; run the release that wrote it, or delete it")

// A Ledger lists the CAs that belong in the bundle, oldest first.
type Ledger struct {
	Version int      `json:"version"`
	CAs     []Record `json:"cas"`
	// Revoked holds the fingerprints of CAs that must never be trusted again.
	Revoked []string `json:"revoked,omitempty"`
}

// A CA is a root certificate.
type CA struct {
	Fingerprint string    `json:"fingerprint"`
	NotAfter    time.Time `json:"notAfter"`
	PEM         string    `json:"pem"`
}

// A Record is a CA and how far it has come.
type Record struct {
	CA
	// TrustedAt is when it was first seen in the bundle of every webhook.
	TrustedAt time.Time `json:"trustedAt,omitzero"`
	// Served is set once a replica has served one of its leaves.
	Served bool `json:"served,omitempty"`
	// LeafEnds is when the last of the leaves that were served expires.
	LeafEnds time.Time `json:"leafEnds,omitzero"`
	// ReleasedAt is when a successor was seen to have settled, and ReleasedBy
	// names the Secret that held the successor.
	ReleasedAt time.Time `json:"releasedAt,omitzero"`
	ReleasedBy string    `json:"releasedBy,omitempty"`
}

// ParseLedger reads a stored ledger. One that is absent or damaged gives nil:
// the replicas rebuild it.
func ParseLedger(text string) (*Ledger, error) {
	var ledger Ledger
	err := json.Unmarshal([]byte(text), &ledger)
	if ledger.Version > ledgerVersion {
		return nil, fmt.Errorf("version %d is %w", ledger.Version, ErrNewerFormat)
	}
	damaged := func(record Record) bool {
		cas := ParseBundle([]byte(record.PEM))
		return len(cas) != 1 || cas[0].Fingerprint != record.Fingerprint
	}
	if err != nil || ledger.Version != ledgerVersion || slices.ContainsFunc(ledger.CAs, damaged) {
		return nil, nil //nolint:nilerr // damage is repaired, not reported
	}
	return &ledger, nil
}

// String returns the ledger as it is stored.
func (l *Ledger) String() string {
	stored := *l
	stored.Version = ledgerVersion
	text, _ := json.MarshalIndent(stored, "", "  ") // strings and parsed times always marshal
	return string(text)
}

// Equal reports whether two ledgers say the same. A nil ledger is empty.
func (l *Ledger) Equal(other *Ledger) bool {
	if l == nil || other == nil {
		return l.isEmpty() && other.isEmpty()
	}
	return slices.Equal(l.Revoked, other.Revoked) && slices.EqualFunc(l.CAs, other.CAs, func(a, b Record) bool {
		return a.Fingerprint == b.Fingerprint && a.Served == b.Served && a.ReleasedBy == b.ReleasedBy &&
			a.TrustedAt.Equal(b.TrustedAt) && a.ReleasedAt.Equal(b.ReleasedAt) && a.LeafEnds.Equal(b.LeafEnds)
	})
}

// HasCAs reports whether the ledger calls for a bundle. It may be nil.
func (l *Ledger) HasCAs() bool { return l != nil && len(l.CAs) > 0 }

func (l *Ledger) isEmpty() bool { return l == nil || len(l.CAs)+len(l.Revoked) == 0 }

// Bundle returns the caBundle that the ledger calls for.
func (l *Ledger) Bundle() []byte {
	if l == nil {
		return nil
	}
	var bundle []byte
	for _, record := range l.CAs {
		bundle = append(bundle, record.PEM...)
	}
	return bundle
}

// Lists reports whether a bundle has the ledger's CAs and no others, in any order.
func (l *Ledger) Lists(bundle []CA) bool {
	return len(bundle) == len(l.CAs) && !slices.ContainsFunc(l.CAs, func(record Record) bool { return !holds(bundle, record.Fingerprint) })
}

// Find returns a CA's record, or nil.
func (l *Ledger) Find(fingerprint string) *Record {
	for i := 0; l != nil && i < len(l.CAs); i++ {
		if l.CAs[i].Fingerprint == fingerprint {
			return &l.CAs[i]
		}
	}
	return nil
}

// IssuerOf returns the record of a CA that a chain is valid under, or nil.
func (l *Ledger) IssuerOf(chain []*x509.Certificate, now time.Time) *Record {
	for i := 0; l != nil && i < len(l.CAs); i++ {
		if l.CAs[i].Verifies(chain, now) {
			return &l.CAs[i]
		}
	}
	return nil
}

// IsRevoked reports whether a CA must never be trusted again.
func (l *Ledger) IsRevoked(fingerprint string) bool {
	return l != nil && slices.Contains(l.Revoked, fingerprint)
}

// RevokedIn returns the fingerprint of a revoked CA that a caBundle holds, or "".
func (l *Ledger) RevokedIn(bundle []byte) string {
	for _, ca := range ParseBundle(bundle) {
		if l.IsRevoked(ca.Fingerprint) {
			return ca.Fingerprint
		}
	}
	return ""
}

// Revoke marks a CA as never to be trusted again.
func (l *Ledger) Revoke(fingerprint string) {
	if !l.IsRevoked(fingerprint) {
		l.Revoked = append(l.Revoked, fingerprint)
	}
}
