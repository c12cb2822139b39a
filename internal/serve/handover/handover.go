package handover

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/pkg/mutate"
)

// Overlap is how long after a change a write may still have been mutated by the
// version before.
const Overlap = 5 * time.Second

// Rules are one replica's settings.
type Rules struct {
	// Linger is how long an API server may go on using an entry that was removed.
	Linger time.Duration
	// Write is how long after reading the policies a replica may still write entries for them.
	Write time.Duration
}

// A View is what one replica knows.
type View struct {
	// InForce holds the policies by name.
	InForce map[string]*mutate.Policy
	// Deleted holds the policies that some replica had in force, and that entries may still call.
	Deleted map[string]Deletion
	// Loading is set if some policy is waiting for its caches.
	Loading bool
	Entries Entries
}

// A Deletion is a policy that has gone out of force.
type Deletion struct {
	// Policy is nil if this replica cannot load it.
	Policy *mutate.Policy
	// Mark tells this deletion from an earlier one of the same name.
	Mark string
}

// Entries says which policies the webhook entries call. The zero value is for a
// replica that leaves the entries to the user.
type Entries struct {
	Policies []string
	// Unreadable is set if they could not be read, and so may call any policy.
	Unreadable bool
	// ReadAt is when the reading began.
	ReadAt time.Time
}

// asOf is now for a replica that never reads the entries.
func (e Entries) asOf(now time.Time) time.Time { return cmp.Or(e.ReadAt, now) }

// MayCall reports whether some entry may call a policy.
func (e Entries) MayCall(policy string) bool {
	return e.Unreadable || slices.Contains(e.Policies, policy)
}

// A Roster holds every version of a policy that a replica answers with. It never
// changes once made. The zero value is that of a replica that has read nothing.
type Roster struct {
	inForce map[string]*mutate.Policy
	// deleted holds the policies that are out of force, and still answered for.
	deleted map[string]deleted
	// replaced holds what each name meant until a moment ago.
	replaced map[string][]former
	started  bool
	complete bool
}

// A former is a version that is no longer in force.
type former struct {
	// policy is nil for the time before a name had any.
	policy *mutate.Policy
	// until is zero while no end is in sight.
	until time.Time
}

// A deleted is the last version of a policy that is gone.
type deleted struct {
	former
	mark string
	// settled is when the last write of an entry for it must have landed.
	settled time.Time
}

func (f former) isOver(now time.Time) bool { return !f.until.IsZero() && now.After(f.until) }

// Advance returns the roster as it should be now.
func (r Rules) Advance(old *Roster, v View, now time.Time) *Roster {
	next := &Roster{
		inForce:  v.InForce,
		deleted:  r.deleted(old, v, now),
		replaced: map[string][]former{},
		started:  true,
		complete: old.complete || !v.Loading,
	}
	for name, version := range v.InForce {
		recent := slices.DeleteFunc(slices.Clone(old.replaced[name]), func(f former) bool { return f.isOver(now) })
		// What a replica finds at its start is no change. Otherwise every restart
		// would let writes past each requirement for a few seconds.
		if before := old.inForce[name]; before != version && old.started {
			recent = append(recent, former{before, now.Add(Overlap)})
		}
		next.replaced[name] = recent
	}
	return next
}

// Due reports whether time or a change of the entries calls for an [Rules.Advance].
func (r Rules) Due(roster *Roster, entries Entries, now time.Time) bool {
	return !maps.Equal(roster.deleted, r.deleted(roster, View{InForce: roster.inForce, Entries: entries}, now))
}

// NeedsEntries reports whether a deleted policy waits for nothing but a new reading of the entries.
func (r *Roster) NeedsEntries(entries Entries, now time.Time) bool {
	for _, d := range r.deleted {
		if entries.asOf(now).Before(d.settled) && !now.Before(d.settled) {
			return true
		}
	}
	return false
}

func (r Rules) deleted(old *Roster, v View, now time.Time) map[string]deleted {
	all := map[string]deleted{}
	maps.Copy(all, old.deleted)
	for name, version := range old.inForce {
		all[name] = deleted{former: former{policy: version}, settled: now.Add(r.Write)}
	}
	for name, deletion := range v.Deleted {
		if d := all[name]; d.mark != deletion.Mark {
			all[name] = deleted{former{policy: cmp.Or(deletion.Policy, d.policy)}, deletion.Mark, now.Add(r.Write)}
		}
	}
	for name, d := range all {
		switch {
		case v.InForce[name] != nil:
			delete(all, name) // it is still in force, or has come back
			continue
		case v.Entries.MayCall(name) || v.Entries.asOf(now).Before(d.settled):
			d.until = time.Time{}
		case d.until.IsZero():
			// Its last entry is gone for good, and an API server may not know yet.
			d.until = now.Add(r.Linger)
		case d.isOver(now):
			delete(all, name)
			continue
		}
		all[name] = d
	}
	return all
}

// Lingers reports whether a deleted policy is still answered for.
func (r *Roster) Lingers(name string) bool {
	_, lingers := r.deleted[name]
	return lingers
}

// A Call is what an entry asks of a replica.
type Call struct {
	Policy     string
	Validating bool
	Resource   resource.Name
}

// Answer returns the policy that answers a call, or nil. If that does not fit the
// call, the entry may come from a version that this replica has yet to see. The
// caller should then read the policies afresh, and ask once more.
func (r *Roster) Answer(call Call) (p *mutate.Policy, fits bool) {
	p = r.inForce[call.Policy]
	if p == nil {
		p = r.deleted[call.Policy].policy
	}
	switch {
	case p == nil || !p.Matches(call.Resource):
		return p, false
	case call.Validating:
		return p, p.Validates
	default:
		return p, p.Mutates
	}
}

// Judges returns each version of a policy that may have mutated a write that is being
// validated now. Nil stands for no policy at all, which allows everything.
func (r *Roster) Judges(policy string, now time.Time) []*mutate.Policy {
	versions := []*mutate.Policy{r.inForce[policy]}
	for _, f := range r.replaced[policy] {
		if !f.isOver(now) {
			versions = append(versions, f.policy)
		}
	}
	return versions
}

// Answered returns the policies that are in force or still answered for, by name.
func (r *Roster) Answered() map[string]*mutate.Policy {
	all := make(map[string]*mutate.Policy, len(r.inForce)+len(r.deleted))
	maps.Copy(all, r.inForce)
	for name, d := range r.deleted {
		if d.policy != nil {
			all[name] = d.policy
		}
	}
	return all
}

// Former returns the versions that the roster holds although they are out of force.
func (r *Roster) Former() (policies []*mutate.Policy) {
	for _, d := range r.deleted {
		policies = append(policies, d.policy)
	}
	for _, versions := range r.replaced {
		for _, f := range versions {
			policies = append(policies, f.policy)
		}
	}
	return slices.DeleteFunc(policies, func(p *mutate.Policy) bool { return p == nil })
}

// Complete reports whether every policy has been loaded at least once. Until then, a
// policy that the roster lacks may be in force on other replicas, and keeps its entries.
func (r *Roster) Complete() bool { return r.complete }

// ValidatingFirst reports whether to write the validating configuration before the
// mutating one, given how many calls of policies the mutating one has and is to have.
func ValidatingFirst(stored, wanted int) bool { return wanted < stored }
