package policystore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/yamldoc"
)

// A decider says what a replica should answer with, and what it should save. It does no I/O.
type decider struct {
	library library
	// stay is how long a deleted policy is still in force, and linger how long after that it is still answered for.
	stay, linger time.Duration
	caches       Caches
	// othersReady reports whether another replica is ready.
	othersReady func() bool
	// checkAlone fails while a replica of another rollout may be getting requests.
	checkAlone func() error
	// inherited holds the versions that were stored, but not in force, when this replica started.
	inherited map[*policy.Spec]bool
}

// A decision follows from one snapshot. It never changes once made.
type decision struct {
	Resolution
	version string
	// departing names the policies that are in force although their ConfigMap is gone.
	departing []string
	// deleted holds the policies that linger, and that this replica can load.
	deleted map[string]*engine.Policy
	// complete is set once every policy has been loaded. Until then one that this replica lacks may be in force
	// on others, so it writes no entries.
	complete bool
	// state is what should be stored, and stored reports whether it is.
	state  savedState
	stored bool
	// memory is what the compiled policies take up.
	memory int
	// awaitsRollout is set if a file waits for the replicas of another rollout to go.
	awaitsRollout bool
}

// decide compiles until ctx ends. Caches that it starts run until lifetime ends. Held are the policies that are still in use.
func (d *decider) decide(
	ctx, lifetime context.Context, old *decision, held []*engine.Policy, snap snapshot, now time.Time,
) (*decision, error) {
	known := snap.saved
	if known.policies == nil || !old.stored { // what this replica remembers is then newer than what is stored
		known.policies, known.deleted = merged(known.policies, old.Saved), merged(known.deleted, old.state.deleted)
	}
	departing := d.departing(old, known, snap.files, now)
	known.deleted = maps.Clone(known.deleted)
	maps.DeleteFunc(known.deleted, func(_ string, gone deletion) bool { return gone.isOver(d.linger, now) })
	if err := d.library.update(ctx, snap.files, known, held); err != nil {
		return nil, err
	}
	load := loader(d.library.load)
	known = asSavedToday(known, load)
	d.caches.Prepare(lifetime, specsInPlay(held, known, snap.files, load))
	d.noteInherited(snap.files, known, load)

	next := &decision{deleted: map[string]*engine.Policy{}}
	checkAlone := sync.OnceValue(d.checkAlone) // the same for all the policies of a file
	next.Resolution = d.library.compiler.room.resolve(snap.files, known, load, func(p *policy.Spec) error {
		// The earlier rollout may have less memory, or be an older release. It could not answer for the policy.
		if d.inherited[p] {
			if err := checkAlone(); err != nil {
				next.awaitsRollout = true
				return err
			}
		}
		return d.caches.Check(p)
	})
	for name, gone := range departing {
		if _, replaced := next.Saved[name]; replaced {
			delete(departing, name)
		} else {
			next.keepLastGood(name, gone.File, load)
		}
	}
	next.departing = slices.Sorted(maps.Keys(departing))
	next.text = map[string]int{}
	for _, source := range snap.sources.all {
		next.text[source.object.Name] = source.size
	}
	stored := asSavedToday(snap.saved, load)
	next.state = savedState{next.Saved, merged(deletedAfter(known, next.Saved, now), departing), max(stored.generation, 1)}
	if !maps.Equal(next.Saved, stored.policies) {
		next.state.generation++
	}
	next.stored, next.version = next.state.equal(stored), versionOf(next.state.generation, &next.Resolution)
	for name, gone := range next.state.deleted {
		if v, ok := load.find(gone.File, name); ok && !slices.Contains(next.departing, name) {
			next.deleted[name] = v.Policy
		}
	}
	d.noteShortages(next, load, &snap)
	next.complete = old.complete || next.Loading == nil
	next.memory = d.library.held().total()
	return next, nil
}

// departing returns the saved policies whose ConfigMap went a moment ago. A GitOps tool may delete one
// before it creates its successor, and no request should fall between the two.
func (d *decider) departing(old *decision, known savedState, files []File, now time.Time) map[string]deletion {
	present := sets.New[string]()
	for _, file := range files {
		present.Insert(file.ConfigMap)
	}
	departing := map[string]deletion{}
	for name, file := range known.policies {
		gone, isMarked := known.deleted[name]
		if !isMarked || gone.File != file {
			gone = deletedAt(file, now)
		}
		// One that has left is still among those stored, for as long as the state cannot be written.
		hasLeft := !old.stored && old.state.deleted[name].File == file && !slices.Contains(old.departing, name)
		if !present.Has(file.ConfigMap) && !hasLeft && !gone.isOver(d.stay, now) {
			departing[name] = gone
		}
	}
	return departing
}

func (d *decider) noteInherited(files []File, saved savedState, load loader) {
	inherited := map[*policy.Spec]bool{}
	for _, file := range files {
		for _, v := range load(file).versions {
			if p := &v.Policy.Spec; (d.inherited == nil || d.inherited[p]) && saved.policies[p.Name].Text != v.Text {
				inherited[p] = true
			}
		}
	}
	d.inherited = inherited
}

func merged[V File | deletion | item](base, over map[string]V) map[string]V {
	all := map[string]V{}
	maps.Copy(all, base)
	maps.Copy(all, over)
	return all
}

// asSavedToday gives each policy the form that this release saves. A state of 0.1.0 has the whole
// file with each, which is no change of policy.
func asSavedToday(s savedState, load loader) savedState {
	s.policies = maps.Clone(s.policies)
	for name, file := range s.policies {
		if v, ok := load.find(file, name); ok {
			s.policies[name] = v.File
		}
	}
	return s
}

// specsInPlay returns every policy that is answered for or may soon be, those in force first.
func specsInPlay(held []*engine.Policy, saved savedState, files []File, load loader) []*policy.Spec {
	policies := slices.Clone(held)
	for name, file := range saved.files() {
		if v, ok := load.find(file, name); ok {
			policies = append(policies, v.Policy)
		}
	}
	for _, file := range files {
		for _, v := range load(file).versions {
			policies = append(policies, v.Policy)
		}
	}
	return Specs(policies)
}

// noteShortages adds what a lack of memory does to the policies that are saved.
func (d *decider) noteShortages(r *decision, load loader, snap *snapshot) {
	for _, name := range slices.Sorted(maps.Keys(r.Saved)) {
		if v, inForce := r.InForce[name]; inForce {
			if err := d.caches.Overflow(&v.Policy.Spec); err != nil {
				r.Problems = append(r.Problems, Problem{v.String(), ReadsLive, fmt.Sprintf("%s: policy %q: %v", v.File, name, err)})
			}
			continue
		}
		// A replica with more memory, or of a release with no limits, may have the policy in force.
		// This one must not take its entries away, or its place.
		err := load(r.Saved[name]).err
		mayBeServed := d.othersReady() && snap.mayCall(name, r.version)
		if mayBeServed && (lacksRoom(err) || errors.Is(err, yamldoc.ErrTooLarge)) {
			r.Loading = err
		}
	}
}

// deletedAfter returns the policies that were saved, or deleted earlier, and are not to be saved now.
func deletedAfter(before savedState, saved map[string]File, now time.Time) map[string]deletion {
	deleted := merged(before.deleted, nil)
	for name, file := range before.policies {
		deleted[name] = deletedAt(file, now)
	}
	for name := range saved {
		delete(deleted, name)
	}
	return deleted
}
