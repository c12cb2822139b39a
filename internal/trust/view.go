package trust

import (
	"slices"
	"time"
)

// Rules are one replica's settings.
type Rules struct {
	// Settle is how long an API server may lag, and Grace how long a replica may.
	Settle, Grace time.Duration
	// Secret names the Secret that the replica follows.
	Secret string
}

// A Leaf is a serving certificate that verifies against its CA.
type Leaf struct {
	Fingerprint string
	CA          CA
	// The times take in the whole chain.
	NotBefore, NotAfter time.Time
}

// InDate reports whether the leaf and its chain are valid at a time.
func (l *Leaf) InDate(now time.Time) bool { return !now.Before(l.NotBefore) && !now.After(l.NotAfter) }

// SameAs reports whether two leaves can be served in place of each other. The same certificate
// under a renewed root or intermediate cannot: it ends at another time.
func (l *Leaf) SameAs(other *Leaf) bool {
	return l.Fingerprint == other.Fingerprint && l.CA.Fingerprint == other.CA.Fingerprint && l.NotAfter.Equal(other.NotAfter)
}

// A View is what one replica knows.
type View struct {
	// Bundles holds the CAs of each caBundle that the replica can keep.
	Bundles [][]CA
	// Blocked holds those of each that it may not write. One that it may not read is empty.
	Blocked [][]CA
	// Room is how many CAs the bundles have room for. Zero means plenty.
	Room int
	// Ledger is nil if there is none.
	Ledger *Ledger
	// Offered is the Secret's leaf, or nil if that is not fit to serve.
	Offered *Leaf
	// Serving is this replica's leaf, or nil while it starts.
	Serving *Leaf
	// Revoked gathers the revocations of every ledger that this replica has read, so
	// that they outlast a ledger that is lost or restored from a backup.
	Revoked []string
	// OthersReady is set if another replica is ready.
	OthersReady bool
	// InUse holds the fingerprints of CAs that a ready or draining replica was seen to serve. Finding out takes
	// a connection to each, so a replica does it only before a CA would leave the bundle.
	InUse []string
	// Unasked is set if some server could not be asked that, and may never reload its leaf.
	Unasked bool
}

// Trusts reports whether a CA is in every bundle that the replica can keep.
func (v *View) Trusts(fingerprint string) bool { return allHold(v.Bundles, fingerprint) }

// TrustedNowhere reports whether every bundle is blocked, and lacks a CA.
func (v *View) TrustedNowhere(fingerprint string) bool {
	somewhere := slices.ContainsFunc(v.Blocked, func(bundle []CA) bool { return holds(bundle, fingerprint) })
	return len(v.Bundles) == 0 && len(v.Blocked) > 0 && !somewhere
}

func allHold(bundles [][]CA, fingerprint string) bool {
	return !slices.ContainsFunc(bundles, func(bundle []CA) bool { return !holds(bundle, fingerprint) })
}

func holds(bundle []CA, fingerprint string) bool {
	return slices.ContainsFunc(bundle, func(ca CA) bool { return ca.Fingerprint == fingerprint })
}

func (v *View) serves(fingerprint string) bool {
	return v.Serving != nil && v.Serving.CA.Fingerprint == fingerprint
}
