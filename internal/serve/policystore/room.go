package policystore

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/pkg/mutate"
)

// maxEntryBytes is what the entries of all policies may take up in one webhook configuration.
// The rest of what etcd allows is for Graft's own entries, and for what a platform adds.
const maxEntryBytes = 1_450_000

// A Room keeps the entries of the policies within what etcd can store, with room for a CA rotation.
// The zero value has no limit.
type Room struct {
	// Size returns the bytes of a policy's entries.
	Size func(*policy.Spec) int
}

// Check returns an error if some policies would not fit beside those in force. They are to replace
// the policies of the same names, and whatever else their ConfigMap holds.
func (r Room) Check(inForce map[string]Version, configMap string, policies []*mutate.Policy) error {
	before, after := map[string]*mutate.Policy{}, map[string]*mutate.Policy{}
	for name, version := range inForce {
		before[name] = version.Policy
		if version.ConfigMap != configMap {
			after[name] = version.Policy
		}
	}
	for _, p := range policies {
		after[p.Name] = p
	}
	return checkGrowth(r.size(slices.Collect(maps.Values(before))...), r.size(slices.Collect(maps.Values(after))...))
}

// checkGrowth lets a total that is above the limit stay or shrink. An earlier release had no limit.
func checkGrowth(before, after int) error {
	if after <= max(before, maxEntryBytes) {
		return nil
	}
	return fmt.Errorf("the webhook entries of all policies would take up %d bytes, and at most %d leave room for a CA rotation; "+
		"put rules with the same match in one policy, or use fewer items in match", after, maxEntryBytes)
}

func (r Room) size(policies ...*mutate.Policy) (size int) {
	for _, p := range policies {
		if r.Size != nil && p != nil {
			size += r.Size(&p.Spec)
		}
	}
	return size
}

// resolve is the function resolve, but a new or edited policy that does not fit cannot run.
// So no policy that is in force ever loses its place to another. Load must give the same
// policies for the same file each time.
func (r Room) resolve(files []File, saved map[string]File, load loader, check func(*policy.Spec) error) Resolution {
	refused := map[*policy.Spec]error{}
	for {
		resolution := resolve(files, saved, load, func(p *policy.Spec) error { return cmp.Or(refused[p], check(p)) })
		count := len(refused)
		r.refuse(refused, resolution.InForce, saved, load)
		if len(refused) == count {
			return resolution
		}
	}
}

// refuse adds the versions that do not fit to refused.
func (r Room) refuse(refused map[*policy.Spec]error, inForce map[string]Version, saved map[string]File, load loader) {
	used, growth := 0, map[string]int{}
	for name, version := range inForce {
		var before int
		if last, ok := saved[name]; ok {
			before = r.size(load.find(last, name))
		}
		growth[name] = r.size(version.Policy) - before
		used += before + min(growth[name], 0)
	}
	for _, name := range slices.Sorted(maps.Keys(inForce)) {
		more := max(growth[name], 0)
		if err := checkGrowth(used, used+more); err != nil {
			refused[&inForce[name].Policy.Spec] = err
		} else {
			used += more
		}
	}
}
