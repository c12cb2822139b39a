package trust

import (
	"cmp"
	"slices"
	"time"
)

const (
	// MaxWithFullGrace is how many of the newest CAs get the whole grace period. If CAs
	// come faster than that, the older ones get only the settle time, so that the bundle
	// stays small.
	MaxWithFullGrace = 6
	// maxSkew is how far in the future a ledger's time may be and still be believed.
	maxSkew = time.Minute
)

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
	// A revoked CA that has left the bundle must not get back in through a restored ledger.
	next.CAs = slices.DeleteFunc(next.CAs, func(record Record) bool {
		return next.IsRevoked(record.Fingerprint) && !v.Trusts(record.Fingerprint)
	})
	next.adopt(v)
	var current *Record
	if v.Offered != nil {
		current = next.add(v.Offered.CA)
	}
	for i := range next.CAs {
		next.CAs[i].observe(v, now)
	}
	// While the Secret offers nothing, any CA may be the one that is needed.
	if current != nil {
		r.retire(next, current, v, now)
	}
	return next
}

// Leaving returns the CAs that are in the ledger or a bundle now, and that the next ledger
// drops without having revoked them.
//
// Only a starting replica counts those of the bundles, since it may be taking over from another tool.
// For one that serves, a strange CA means an overwritten bundle, whose repair must not wait.
func (v *View) Leaving(next *Ledger) (cas []CA) {
	if v.Serving == nil {
		cas = slices.Concat(v.Bundles...)
	}
	for i := 0; v.Ledger != nil && i < len(v.Ledger.CAs); i++ {
		cas = append(cas, v.Ledger.CAs[i].CA)
	}
	return slices.DeleteFunc(cas, func(ca CA) bool { return next.Find(ca.Fingerprint) != nil || next.IsRevoked(ca.Fingerprint) })
}

// adopt takes in the CAs that are in use though the ledger lacks them, because it was
// lost or restored from a backup, or another tool kept the bundle until now. Any other CA
// in the bundle stays out of the ledger, and so leaves the bundle.
func (l *Ledger) adopt(v *View) {
	found := slices.Concat(v.Bundles...)
	if len(found) == 0 && v.Ledger == nil && v.Serving != nil {
		// The bundle and the ledger are both gone. What is being served must come back.
		found = []CA{v.Serving.CA}
	}
	// With no ledger, nothing tells which CA the other replicas serve, so all are kept.
	// But if no replica serves at all, they are leftovers of an earlier installation.
	keepAll := v.Ledger == nil && (v.Serving != nil || v.OthersReady)
	for _, ca := range found {
		if keepAll || v.serves(ca.Fingerprint) || slices.Contains(v.InUse, ca.Fingerprint) {
			l.add(ca)
		}
	}
}

// add returns a CA's record, making it if need be. A revoked CA gives nil.
func (l *Ledger) add(ca CA) *Record {
	if l.IsRevoked(ca.Fingerprint) {
		return nil
	}
	if l.Find(ca.Fingerprint) == nil {
		l.CAs = append(l.CAs, Record{CA: ca})
	}
	return l.Find(ca.Fingerprint)
}

// observe brings a record up to date with what the replica sees.
func (r *Record) observe(v *View, now time.Time) {
	switch {
	case v.TrustedNowhere(r.Fingerprint):
		// The replica can write no bundle, so no settle time starts.
	case !v.Trusts(r.Fingerprint) && r.Served && !r.released():
		// It is in use already, so there is nothing to wait for. Replicas of a rollout with
		// other targets would also undo a reset without pause.
	case !v.Trusts(r.Fingerprint):
		// Some entry lacks it, so its settle time starts again once all have it.
		r.TrustedAt = time.Time{}
	case r.TrustedAt.IsZero():
		r.TrustedAt = now
	case r.TrustedAt.After(now.Add(maxSkew)):
		// A replica with a wrong clock wrote it. Believing that could stall the rotation for years.
		r.TrustedAt = now
	}
	if r.ReleasedAt.After(now.Add(maxSkew)) {
		r.ReleasedAt = now
	}
	r.Served = r.Served || v.serves(r.Fingerprint)
	if v.serves(r.Fingerprint) && v.Serving.NotAfter.After(r.LeafEnds) {
		r.LeafEnds = v.Serving.NotAfter.UTC()
	}
}

// mayBeInUse reports whether a server that does not follow the Secret has, or may have, a valid leaf of a CA.
func (v *View) mayBeInUse(r *Record, now time.Time) bool {
	return slices.Contains(v.InUse, r.Fingerprint) || (v.Unasked && now.Before(cmp.Or(r.LeafEnds, r.NotAfter)))
}

func (r *Record) released() bool { return !r.ReleasedAt.IsZero() }

// reclaim undoes a release.
func (r *Record) reclaim() { r.ReleasedAt, r.ReleasedBy = time.Time{}, "" }

// mustReclaim reports whether the Secret's own CA has been released, and that must be
// undone now.
//
// If a replica that follows the same Secret released it, the Secret has gone back to an
// older CA, which is reclaimed at once. But during a rollout from one Secret to another,
// each side releases the other's CA. They reclaim theirs only halfway through the grace
// period, or they would write the ledger without pause.
func (r Rules) mustReclaim(record *Record, now time.Time) bool {
	return record.released() && (record.ReleasedBy == r.Secret || now.Sub(record.ReleasedAt) >= r.Grace/2)
}

// retire takes each CA other than the Secret's one step toward leaving the ledger.
func (r Rules) retire(l *Ledger, current *Record, v *View, now time.Time) {
	if r.mustReclaim(current, now) {
		current.reclaim()
	}
	// A bundle that is full keeps nothing longer than it must, so that the next CA fits.
	crowded := v.Room > 0 && len(l.CAs) >= v.Room
	var kept []Record
	for i := range l.CAs {
		record := &l.CAs[i]
		surplus, grace := len(l.CAs)-i > MaxWithFullGrace || crowded, r.Grace
		if surplus {
			grace = min(grace, r.Settle)
		}
		switch {
		case record == current:
			// The Secret's CA always stays.
		case l.IsRevoked(record.Fingerprint) && current.Served:
			// A revoked CA gets no grace. It stayed only until a replica served its successor.
			continue
		case record.released() && v.serves(record.Fingerprint) && !r.settled(current, record.ReleasedAt):
			// It was released for a successor that this replica never served, and that has
			// been replaced since. The replica needs it until the current CA has settled.
			record.reclaim()
		case record.released() && v.mayBeInUse(record, now):
			// A replica that does not follow this Secret still serves it, such as an old Pod in a
			// rollout that is stuck. It gets another grace period.
			record.ReleasedAt = now
		case record.released() && now.Sub(record.ReleasedAt) >= grace:
			// Every replica has had time to move on.
			continue
		case record.released():
			// Its grace period is running.
		case r.settled(current, now):
			// Replicas may serve the current CA now, so this one's grace period starts.
			record.ReleasedAt, record.ReleasedBy = now, r.Secret
		case surplus && (!record.Served || now.After(record.NotAfter)):
			// CAs come so fast that none settles. One that nobody has served, or that has
			// expired, need not wait for a successor.
			record.ReleasedAt, record.ReleasedBy = now, r.Secret
		}
		kept = append(kept, *record)
	}
	l.CAs = kept
}
