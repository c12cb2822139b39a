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

// A View is what one replica knows.
type View struct {
	// Bundles holds the CAs of each webhook entry.
	Bundles [][]CA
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
}

// Trusts reports whether every entry's bundle holds a CA.
func (v *View) Trusts(fingerprint string) bool {
	return !slices.ContainsFunc(v.Bundles, func(bundle []CA) bool {
		return !slices.ContainsFunc(bundle, func(ca CA) bool { return ca.Fingerprint == fingerprint })
	})
}

func (v *View) serves(fingerprint string) bool {
	return v.Serving != nil && v.Serving.CA.Fingerprint == fingerprint
}
