package trust

import (
	"fmt"
	"slices"
	"time"
)

// expiryMargin is how long before its expiry a leaf is given up.
const expiryMargin = time.Second

// WaitReason says why the offered leaf must not be served yet. It is empty if
// the leaf may be served now.
func (r Rules) WaitReason(v *View, now time.Time) string {
	ca := v.Offered.CA.Fingerprint
	record := v.Ledger.Find(ca)
	switch {
	case v.Ledger.IsRevoked(ca):
		return "its CA was revoked"
	case v.serves(ca):
		// Only the leaf is new. Whoever trusts the served one trusts this one.
		return ""
	case record == nil || record.TrustedAt.IsZero() || !v.Trusts(ca) || v.TrustedNowhere(ca):
		return "its CA is not in the caBundle yet"
	case r.mustReclaim(record, now):
		// An old Secret is back, and its CA was on the way out. Until the ledger says
		// otherwise, another replica may drop it from the bundle at any moment.
		return "its CA is still marked for removal"
	case !olderCAStillAnswers(v, now):
		// An API server that lags may refuse the new leaf, but waiting would fail them all.
		return ""
	}
	wait, reason := r.Settle, "its CA is new, and API servers have %s more to learn of it"
	if !allHold(v.Blocked, ca) {
		// The switch will break the blocked target. That is put off for as long as is safe:
		// the older CA leaves the other bundles when the grace period ends.
		wait, reason = r.Settle+r.Grace/2, "its CA cannot be put in every caBundle, and is held back for %s more"
	}
	if left := record.TrustedAt.Add(wait).Sub(now); left > 0 {
		return fmt.Sprintf(reason, left.Round(time.Second))
	}
	return ""
}

// olderCAStillAnswers reports whether requests are being answered under a CA other
// than the offered one, by this replica or, while it starts, by another.
func olderCAStillAnswers(v *View, now time.Time) bool {
	usable := func(ca string) bool { return v.Ledger.Find(ca) != nil && !v.Ledger.IsRevoked(ca) }
	if v.Serving != nil {
		return usable(v.Serving.CA.Fingerprint) && v.Serving.InDate(now) && v.Serving.InDate(now.Add(expiryMargin))
	}
	// If nobody has served the offered CA yet, a replica that is ready serves an older one.
	offered := v.Offered.CA.Fingerprint
	return v.OthersReady && !v.Ledger.Find(offered).Served && slices.ContainsFunc(v.Ledger.CAs, func(other Record) bool {
		return other.Fingerprint != offered && usable(other.Fingerprint) && now.Before(other.NotAfter)
	})
}

// settled reports whether every API server has had time to learn of a CA.
func (r Rules) settled(record *Record, now time.Time) bool {
	return !record.TrustedAt.IsZero() && !now.Before(record.TrustedAt.Add(r.Settle))
}
