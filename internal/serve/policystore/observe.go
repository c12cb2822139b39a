package policystore

import (
	"context"
	"maps"
	"math"
	"slices"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/memory"
)

// An Observation is the policies as seen from outside the replicas.
type Observation struct {
	// Resolution is what the replicas come to, if every sound policy can run.
	Resolution
	// Pending names the policies whose latest change no replica has saved yet.
	Pending []string
	// Departing names those of them that are deleted, and that the replicas keep in force for a moment.
	Departing []string
	// Digest identifies the files.
	Digest string
	// Generation is that of the saved policies.
	Generation int
}

// Observe reads the policies and the state, and writes nothing.
func Observe(ctx context.Context, at Location) (*Observation, error) {
	s, err := read(ctx, at, snapshot{})
	if err != nil {
		return nil, err
	}
	most := memory.Divide(math.MaxInt32) // the replicas' own limit is not known here
	l := &library{compiler: NewCompiler(Room{Memory: most.Policies, Spare: most.Spare})}
	if err := l.update(ctx, s.files, s.saved, nil); err != nil {
		return nil, err
	}
	saved := asSavedToday(s.saved, l.load)
	o := &Observation{Digest: s.digest(), Generation: max(saved.generation, 1)}
	o.Resolution = resolve(s.files, saved.policies, l.load, func(*policy.Spec) error { return nil })
	for _, name := range slices.Sorted(maps.Keys(merged(saved.policies, o.Saved))) {
		if saved.policies[name] != o.Saved[name] {
			o.Pending = append(o.Pending, name)
			delete(o.InForce, name)
			_, isWanted := o.Saved[name]
			if _, isDeleted := saved.deleted[name]; isDeleted && !isWanted {
				o.Departing = append(o.Departing, name)
			}
		}
	}
	return o, nil
}
