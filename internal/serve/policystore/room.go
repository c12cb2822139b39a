package policystore

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/utils/lru"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/registration"
)

const (
	// maxSavedBytes is what the last good versions may take up of the state's 1 MiB, and
	// spareSavedBytes what the deleted ones may add.
	maxSavedBytes, spareSavedBytes = 800_000, 200_000
	// maxMeasured is how many sizes of entries are remembered.
	maxMeasured = 1024
)

// A Room keeps the policies within what a replica and etcd can hold.
type Room struct {
	// Entries returns the bytes of the entries of some policies. It is nil if Graft writes none.
	Entries func([]*policy.Spec) int
	// Memory is for the stored policies, compiled, and Spare for versions on their way out.
	Memory, Spare int

	// measured holds what Entries gave for the latest inventories. Every step asks
	// again about a stored file that does not fit, and calls may be waiting for that step.
	measured *lru.Cache
}

// A size is what some policies take up, in bytes, of each thing that adds up.
type size struct{ saved, memory int }

// An inventory holds the versions that are, or would be, in force. It needs no rules of them.
type inventory map[string]item

type item struct {
	spec *policy.Spec
	text string
	size size
}

func (v Version) item() item { return item{&v.Policy.Spec, v.Text, v.size} }

func (in inventory) size() (total size) {
	for _, item := range in {
		total = size{total.saved + item.size.saved, total.memory + item.size.memory}
	}
	return total
}

func (in inventory) specs() (specs []*policy.Spec) {
	for _, item := range in {
		specs = append(specs, item.spec)
	}
	return specs
}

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

// checkStored says why etcd has no room for a change. A total that is above its limit may stay or shrink, since an earlier
// release had no limits. Leaving is what the deleted policies take up of the state.
func (r Room) checkStored(before, after inventory, leaving int) error {
	switch was, is := before.size().saved, after.size().saved; {
	case is > max(was, maxSavedBytes):
		return noRoom(fmt.Sprintf("the saved state, a ConfigMap of at most 1 MiB, has %d bytes for policies and they need %d; "+
			"shorten or delete some", maxSavedBytes, is))
	case is > was && is+leaving > maxSavedBytes+spareSavedBytes:
		return errLeaving
	case r.Entries == nil:
		return nil
	}
	if is := r.entriesOf(after); is > registration.MaxBytes && is > r.entriesOf(before) {
		return noRoom(fmt.Sprintf("the webhook entries of all policies would take up %d bytes, "+
			"and at most %d leave room for a CA rotation; use fewer different selectors", is, registration.MaxBytes))
	}
	return nil
}

func (r Room) entriesOf(in inventory) int {
	key := digestOf(in, func(i item) string { return i.text })
	known, _ := r.measured.Get(key)
	size, isKnown := known.(int)
	if !isKnown {
		size = r.Entries(in.specs())
		r.measured.Add(key, size)
	}
	return size
}

// resolve is like the function, but a new or edited policy that etcd has no room for cannot run.
// So no policy that is in force ever loses its place to another.
func (r Room) resolve(files []File, saved savedState, load loader, check func(*policy.Spec) error) Resolution {
	// Two files with the same policy share its Spec, and are refused together.
	refused := map[*policy.Spec]error{}
	now := func(p *policy.Spec) error { return cmp.Or(refused[p], check(p)) }
	soon := func(p *policy.Spec) error {
		if err := now(p); !errors.Is(err, watch.ErrSyncing) {
			return err
		}
		return nil
	}
	for {
		resolution, count := resolve(files, saved.policies, load, now), len(refused)
		// Those that only wait for a cache count too, or the rest of their file would get in without them.
		if resolution.Loading != nil {
			r.refuse(refused, resolve(files, saved.policies, load, soon).InForce, saved, load)
		}
		r.refuse(refused, resolution.InForce, saved, load)
		if len(refused) == count {
			return resolution
		}
	}
}

// refuse adds the versions that do not fit to refused. A file changes wholly or not at all, as at
// kubectl apply. Otherwise one that is too much would take all the room that is left.
func (r Room) refuse(refused map[*policy.Spec]error, inForce map[string]Version, saved savedState, load loader) {
	taken, wanted, leaving := inventory{}, inventory{}, 0
	for name, file := range saved.files() {
		last, loads := load.find(file, name)
		if _, stays := inForce[name]; !stays {
			leaving += last.size.saved
		} else if loads && saved.policies[name] == file {
			taken[name] = last.item()
		}
	}
	changes, growth := map[string]inventory{}, map[string]int{} // by file
	for name, v := range inForce {
		if wanted[name] = v.item(); v.Text != taken[name].text {
			changes[v.String()] = merged(changes[v.String()], inventory{name: v.item()})
			growth[v.String()] += v.size.memory - taken[name].size.memory
		}
	}
	if len(changes) == 0 || r.checkStored(nil, wanted, leaving) == nil {
		return
	}
	// The files that shrink make room for the others.
	for _, file := range slices.SortedFunc(maps.Keys(changes), func(a, b string) int {
		return cmp.Or(cmp.Compare(min(growth[a], 0), min(growth[b], 0)), strings.Compare(a, b))
	}) {
		after := merged(taken, changes[file])
		if err := r.checkStored(taken, after, leaving); err != nil {
			for _, item := range changes[file] {
				refused[item.spec] = err
			}
		} else {
			taken = after
		}
	}
}

const errLeaving noRoom = "there is no room until earlier versions are let go, which takes up to a minute; " +
	"if this lasts, change fewer policies at a time, or raise the memory limit"
