package handover

import (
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
}

// A View is what one replica knows.
type View struct {
	// InForce holds the policies by name.
	InForce map[string]*mutate.Policy
	// Loading is set if some policy is waiting for its caches.
	Loading bool
	Entries Entries
}

// Entries says which policies the webhook entries call. The zero value is for a
// replica that leaves the entries to the user.
type Entries struct {
	Policies []string
	// Unreadable is set if they could not be read, and so may call any policy.
	Unreadable bool
}

func (e Entries) mayCall(policy string) bool {
	return e.Unreadable || slices.Contains(e.Policies, policy)
}

// A Roster holds every version of a policy that a replica answers with. It never
// changes once made. The zero value is that of a replica that has read nothing.
type Roster struct {
	inForce map[string]*mutate.Policy
	// deleted holds the policies that are out of force, and still answered for.
	deleted map[string]former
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

func (r Rules) deleted(old *Roster, v View, now time.Time) map[string]former {
	candidates := map[string]former{}
	maps.Copy(candidates, old.deleted)
	for name, version := range old.inForce {
		candidates[name] = former{policy: version}
	}
	deleted := map[string]former{}
	for name, f := range candidates {
		switch {
		case v.InForce[name] != nil:
			// It is still in force, or has come back.
		case v.Entries.mayCall(name):
			deleted[name] = former{policy: f.policy}
		case f.until.IsZero():
			// Its last entry has just gone, and an API server may not know yet.
			deleted[name] = former{f.policy, now.Add(r.Linger)}
		case !f.isOver(now):
			deleted[name] = f
		}
	}
	return deleted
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
	for name, f := range r.deleted {
		all[name] = f.policy
	}
	return all
}

// Complete reports whether every policy has been loaded at least once. Until then, a
// policy that the roster lacks may be in force on other replicas, and keeps its entries.
func (r *Roster) Complete() bool { return r.complete }

// ValidatingFirst reports whether to write the validating configuration before the
// mutating one, given how many entries the mutating one has and is to have.
func ValidatingFirst(stored, wanted int) bool { return wanted < stored }
