package policystore

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"graft.sh/graft/internal/engine/policy"
)

const (
	// maxEntryBytes is what the entries of all policies may take up in one webhook configuration.
	// The rest of what etcd allows is for Graft's own entries, and for what a platform adds.
	maxEntryBytes = 1_450_000
	// maxSavedBytes is what the last good versions may take up of the state's 1 MiB, and
	// spareSavedBytes what the deleted ones may add.
	maxSavedBytes, spareSavedBytes = 800_000, 200_000
)

// A Room keeps the policies within what a replica and etcd can hold.
type Room struct {
	// Entries returns the bytes of a policy's entries. It is nil if Graft writes none.
	Entries func(*policy.Spec) int
	// Memory is for the stored policies, compiled, and Spare for versions on their way out.
	Memory, Spare int
}

// A size is what some policies take up, in bytes, of each thing that is limited.
type size struct{ entries, saved, memory int }

func (s size) plus(other size) size {
	return size{s.entries + other.entries, s.saved + other.saved, s.memory + other.memory}
}

func (s size) minus(other size) size {
	return size{s.entries - other.entries, s.saved - other.saved, s.memory - other.memory}
}

// growth returns the parts of a change that are above zero.
func (s size) growth() size { return size{max(s.entries, 0), max(s.saved, 0), max(s.memory, 0)} }

// A noRoom says which limit some sound policies would pass.
type noRoom string

func (e noRoom) Error() string { return string(e) }

func lacksRoom(err error) bool {
	_, is := errors.AsType[noRoom](err)
	return is
}

const errText noRoom = "the policy ConfigMaps together are larger than 4 MiB; delete or shorten some"

func (r Room) errMemory() error {
	return noRoom(fmt.Sprintf("the policies together would take more than their %d MiB of memory; "+
		"raise Graft's memory limit, or use fewer expressions", r.Memory>>20))
}

// checkStored lets a total that is above its limit stay or shrink. An earlier release had no limits.
func checkStored(before, after size) error {
	switch {
	case after.entries > max(before.entries, maxEntryBytes):
		return noRoom(fmt.Sprintf("the webhook entries of all policies would take up %d bytes, "+
			"and at most %d leave room for a CA rotation; put rules with the same match in one policy", after.entries, maxEntryBytes))
	case after.saved > max(before.saved, maxSavedBytes):
		return noRoom(fmt.Sprintf("the saved state, a ConfigMap of at most 1 MiB, has %d bytes for policies and they need %d; "+
			"shorten or delete some", maxSavedBytes, after.saved))
	default:
		return nil
	}
}

// resolveWithin is like resolve, but a new or edited policy that etcd has no room for cannot run.
// So no policy that is in force ever loses its place to another.
func resolveWithin(files []File, saved savedState, load loader, check func(*policy.Spec) error) Resolution {
	// Two files with the same policy share its Spec, and are refused together.
	refused := map[*policy.Spec]error{}
	for {
		resolution := resolve(files, saved.policies, load, func(p *policy.Spec) error { return cmp.Or(refused[p], check(p)) })
		count := len(refused)
		refuse(refused, resolution.InForce, saved, load)
		if len(refused) == count {
			return resolution
		}
	}
}

// refuse adds the versions that do not fit to refused. A file grows wholly or not at all, as at
// kubectl apply. Otherwise one that is too much would take all the room that is left.
func refuse(refused map[*policy.Spec]error, inForce map[string]Version, saved savedState, load loader) {
	sizeOf := func(file File, name string) size {
		v, _ := load.find(file, name)
		return v.size
	}
	var used, leaving size
	growth, growing := map[string]size{}, map[string][]*policy.Spec{} // by file
	for name, version := range inForce {
		var before size
		if last, ok := saved.policies[name]; ok {
			before = sizeOf(last, name)
		}
		more := version.size.minus(before).growth()
		used = used.plus(version.size.minus(more))
		if file := version.String(); more.entries > 0 || more.saved > 0 {
			growth[file] = growth[file].plus(more)
			growing[file] = append(growing[file], &version.Policy.Spec)
		}
	}
	for name, file := range saved.files() {
		if _, stays := inForce[name]; !stays {
			leaving = leaving.plus(sizeOf(file, name))
		}
	}
	for _, file := range slices.Sorted(maps.Keys(growth)) {
		after := used.plus(growth[file])
		err := checkStored(used, after)
		if err == nil && after.saved > used.saved && after.saved+leaving.saved > maxSavedBytes+spareSavedBytes {
			err = errLeaving
		}
		if err == nil {
			used = after
			continue
		}
		for _, spec := range growing[file] {
			refused[spec] = err
		}
	}
}

const errLeaving noRoom = "there is no room until earlier versions are let go, which takes up to a minute; " +
	"if this lasts, change fewer policies at a time, or raise the memory limit"
