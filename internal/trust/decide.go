package trust

import (
	"fmt"
	"slices"
	"time"
)

const (
	// crowd is how many CAs get the whole grace period. When they come faster than
	// that, the oldest get only the settle time, which keeps the bundle bounded.
	crowd = 6
	// maxSkew is how far in the future a ledger's time may be and still be believed.
	maxSkew = time.Minute
	// expiryMargin is how long before its expiry a leaf counts as expired.
	expiryMargin = time.Second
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
	// Revoked is from every ledger seen, in case that is lost or an older one restored.
	Revoked     []string
	OthersReady bool
}

// Trusts reports whether every entry's bundle holds a CA.
func (v *View) Trusts(fingerprint string) bool {
	return !slices.ContainsFunc(v.Bundles, func(bundle []CA) bool {
		return !slices.ContainsFunc(bundle, func(ca CA) bool { return ca.Fingerprint == fingerprint })
	})
}

// WaitReason says why the offered leaf must not be served yet. It is empty if
// the leaf may be served now.
func (r Rules) WaitReason(v *View, now time.Time) string {
	ca := v.Offered.CA.Fingerprint
	entry := v.Ledger.Find(ca)
	switch {
	case v.Ledger.IsRevoked(ca):
		return "its CA was revoked"
	case v.Serving != nil && v.Serving.CA.Fingerprint == ca:
		return ""
	case entry == nil || entry.TrustedAt.IsZero() || !v.Trusts(ca):
		return "its CA is not in the caBundle yet"
	case r.mustReclaim(entry, now):
		return "its CA is still marked for removal"
	case r.settled(entry, now) || !worthWaiting(v, now):
		return ""
	default:
		left := entry.TrustedAt.Add(r.Settle).Sub(now).Round(time.Second)
		return fmt.Sprintf("its CA is new, and API servers have %s more to learn of it", left)
	}
}

// worthWaiting reports whether requests are being answered under an older CA.
func worthWaiting(v *View, now time.Time) bool {
	usable := func(ca string) bool { return v.Ledger.Find(ca) != nil && !v.Ledger.IsRevoked(ca) }
	if v.Serving != nil {
		return usable(v.Serving.CA.Fingerprint) && v.Serving.InDate(now) && v.Serving.InDate(now.Add(expiryMargin))
	}
	// If nobody has served the offered CA, a replica that is ready serves an older one.
	offered := v.Offered.CA.Fingerprint
	return v.OthersReady && !v.Ledger.Find(offered).Served && slices.ContainsFunc(v.Ledger.CAs, func(other Entry) bool {
		return other.Fingerprint != offered && usable(other.Fingerprint) && now.Before(other.NotAfter)
	})
}

func (r Rules) settled(entry *Entry, now time.Time) bool {
	return !entry.TrustedAt.IsZero() && !now.Before(entry.TrustedAt.Add(r.Settle))
}

// mustReclaim reports whether the release of the Secret's own CA must be undone.
// Replicas of a rollout that follow different Secrets release each other's CA.
// They reclaim theirs only halfway through the grace period, or they would do
// nothing else.
func (r Rules) mustReclaim(entry *Entry, now time.Time) bool {
	return !entry.ReleasedAt.IsZero() && (entry.ReleasedBy == r.Secret || now.Sub(entry.ReleasedAt) >= r.Grace/2)
}

// Advance returns the ledger as it should be now.
func (r Rules) Advance(v *View, now time.Time) *Ledger {
	now = now.UTC().Truncate(time.Millisecond)
	next := &Ledger{}
	if v.Ledger != nil {
		next = &Ledger{CAs: slices.Clone(v.Ledger.CAs), Revoked: slices.Clone(v.Ledger.Revoked)}
	}
	for _, fingerprint := range v.Revoked {
		next.Revoke(fingerprint)
	}
	// A revoked CA stays only until its successor is served, and never comes back.
	next.CAs = slices.DeleteFunc(next.CAs, func(e Entry) bool { return next.IsRevoked(e.Fingerprint) && !v.Trusts(e.Fingerprint) })
	next.adopt(v)
	var current *Entry
	if v.Offered != nil {
		current = next.add(v.Offered.CA)
	}
	for i := range next.CAs {
		next.CAs[i].observe(v, now)
	}
	// While the Secret offers nothing, any CA may be the one that is needed.
	if current != nil {
		r.retire(next, current, v.Serving, now)
	}
	return next
}

// adopt takes in the CAs that are in use though the ledger lacks them: it was
// lost, or restored from a backup. Any other CA in the bundle is a stranger's.
func (l *Ledger) adopt(v *View) {
	found := slices.Concat(v.Bundles...)
	if len(found) == 0 && v.Ledger == nil && v.Serving != nil {
		found = []CA{v.Serving.CA}
	}
	for _, ca := range found {
		mine := v.Serving != nil && v.Serving.CA.Fingerprint == ca.Fingerprint
		if l.Find(ca.Fingerprint) == nil && (mine || (v.Ledger == nil && (v.Serving != nil || v.OthersReady))) {
			l.add(ca)
		}
	}
}

// add returns a CA's entry, making it if need be. A revoked CA gives nil.
func (l *Ledger) add(ca CA) *Entry {
	if l.IsRevoked(ca.Fingerprint) {
		return nil
	}
	if l.Find(ca.Fingerprint) == nil {
		l.CAs = append(l.CAs, Entry{CA: ca})
	}
	return l.Find(ca.Fingerprint)
}

func (e *Entry) observe(v *View, now time.Time) {
	switch {
	case !v.Trusts(e.Fingerprint):
		e.TrustedAt = time.Time{}
	case e.TrustedAt.IsZero() || e.TrustedAt.After(now.Add(maxSkew)):
		e.TrustedAt = now
	}
	if e.ReleasedAt.After(now.Add(maxSkew)) {
		e.ReleasedAt = now
	}
	e.Served = e.Served || (v.Serving != nil && v.Serving.CA.Fingerprint == e.Fingerprint)
}

// retire moves the CAs other than current toward the exit.
func (r Rules) retire(l *Ledger, current *Entry, serving *Leaf, now time.Time) {
	if r.mustReclaim(current, now) {
		current.ReleasedAt, current.ReleasedBy = time.Time{}, ""
	}
	var kept []Entry
	for i := range l.CAs {
		entry, crowded, grace := &l.CAs[i], len(l.CAs)-i > crowd, r.Grace
		if crowded {
			grace = min(grace, r.Settle)
		}
		mine := serving != nil && serving.CA.Fingerprint == entry.Fingerprint
		switch released := !entry.ReleasedAt.IsZero(); {
		case entry == current:
		case l.IsRevoked(entry.Fingerprint) && current.Served:
			continue
		case released && mine && !r.settled(current, entry.ReleasedAt):
			// This replica missed the successor, which has since been replaced.
			entry.ReleasedAt, entry.ReleasedBy = time.Time{}, ""
		case released && now.Sub(entry.ReleasedAt) >= grace:
			continue
		case !released && (r.settled(current, now) || (crowded && (!entry.Served || now.After(entry.NotAfter)))):
			entry.ReleasedAt, entry.ReleasedBy = now, r.Secret
		}
		kept = append(kept, *entry)
	}
	l.CAs = kept
}
