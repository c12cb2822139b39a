package policystore

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/yamldoc"
)

// A Version is a policy and what is saved of it.
type Version struct {
	// File is the file that the policy came from. Of a large file it holds only the policy's own document.
	File
	Policy *engine.Policy
	// LastGood is set if the file has a later version that cannot be in force.
	LastGood bool

	size size
}

// A Problem is a file that is not, or not wholly, in force.
type Problem struct {
	File    string
	Kind    ProblemKind
	Message string
}

// A ProblemKind says what is wrong with a file.
type ProblemKind string

// The kinds of problem.
const (
	// Invalid is a file that does not load.
	Invalid ProblemKind = "invalid"
	// CannotRun is a policy that lacks a permission, a resource, or room.
	CannotRun ProblemKind = "cannot_run"
	// Waiting is a sound policy whose name another has.
	Waiting ProblemKind = "waiting"
	// NeverWorks is a policy in force with a part that can have no effect.
	NeverWorks ProblemKind = "never_works"
	// ReadsLive is a policy in force that reads more objects than the caches hold.
	ReadsLive ProblemKind = "reads_live"
)

// A Resolution says which policies are in force.
type Resolution struct {
	InForce  map[string]Version
	Problems []Problem
	// Saved is what a restart must find.
	Saved map[string]File
	// Loading is set if some policy is waiting for its caches.
	Loading error

	// text is the size of each ConfigMap.
	text map[string]int
}

// A loaded is what a file came to.
type loaded struct {
	versions []Version
	err      error
	// mentions are the names that a file with an error seems to define.
	mentions []string
}

// A loader must give the same policies for the same file each time.
type loader func(File) *loaded

// find returns a policy of a file. It reports false if the file lacks it or does not load.
func (load loader) find(file File, name string) (Version, bool) {
	versions := load(file).versions
	if i := slices.IndexFunc(versions, func(v Version) bool { return v.Policy.Name == name }); i >= 0 {
		return versions[i], true
	}
	return Version{}, false
}

// resolve decides what is in force, given the files and the last good versions.
// Check says why a policy cannot run.
func resolve(files []File, saved map[string]File, load loader, check func(*policy.Spec) error) Resolution {
	r := Resolution{InForce: map[string]Version{}, Saved: map[string]File{}}
	// For each name, claims has the versions that could be in force. Unfit has the
	// files that seem to be meant for that name, but do not load or cannot run yet.
	claims, unfit := map[string][]Version{}, map[string][]string{}
	for _, file := range files {
		l := load(file)
		if l.err != nil {
			r.Problems = append(r.Problems, problemOf(file, l.err))
			for name, last := range saved {
				if file.covers(last) {
					unfit[name] = append(unfit[name], last.String())
				} else if slices.Contains(l.mentions, name) {
					unfit[name] = append(unfit[name], file.String())
				}
			}
		}
		former, crowded := formerNames(file, l.versions, saved), false
		for _, v := range l.versions {
			last, known := saved[v.Policy.Name]
			err := check(&v.Policy.Spec)
			// One lack of room is one problem, however many of the file's policies it stops.
			if !lacksRoom(err) || !crowded {
				r.note(v, err)
			}
			crowded = crowded || lacksRoom(err)
			// A version that is in force already stays, and answers with faults if it has to.
			if err == nil || last.Text == v.Text {
				claims[v.Policy.Name] = append(claims[v.Policy.Name], v)
				continue
			}
			unfit[v.Policy.Name] = append(unfit[v.Policy.Name], file.String())
			if !known { // it may be one of those, renamed
				for _, name := range former {
					unfit[name] = append(unfit[name], file.String())
				}
				former = nil
			}
		}
	}
	for name, last := range saved {
		// The last good version stays if its own file is unfit, whatever other files
		// claim. It also stays if its file has been replaced by an unfit one.
		if slices.Contains(unfit[name], last.String()) || (unfit[name] != nil && claims[name] == nil) {
			r.keepLastGood(name, last, load)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(claims)) {
		r.award(name, claims[name], saved[name])
	}
	for _, p := range r.Policies() {
		for _, defect := range p.Defects {
			r.Problems = append(r.Problems, Problem{r.InForce[p.Name].String(), NeverWorks, defect})
		}
	}
	return r
}

func problemOf(file File, err error) Problem {
	if lacksRoom(err) {
		return Problem{file.String(), CannotRun, err.Error()}
	}
	return Problem{file.String(), Invalid, err.Error()}
}

// formerNames returns the names that a file used to define and no longer does.
func formerNames(file File, versions []Version, saved map[string]File) (names []string) {
	for name, last := range saved {
		if file.covers(last) && !slices.ContainsFunc(versions, func(v Version) bool { return v.Policy.Name == name }) {
			names = append(names, name)
		}
	}
	return names
}

// note records why a version cannot run, if it cannot.
func (r *Resolution) note(v Version, err error) {
	switch name := v.Policy.Name; {
	case errors.Is(err, watch.ErrSyncing):
		r.Loading = fmt.Errorf("policy %q: %w", name, err)
	case lacksRoom(err):
		r.Problems = append(r.Problems, Problem{v.String(), CannotRun, fmt.Sprintf("%s: %v", v.File, err)})
	case err != nil:
		r.Problems = append(r.Problems, Problem{v.String(), CannotRun, fmt.Sprintf("%s: policy %q cannot run: %v", v.File, name, err)})
	}
}

func (r *Resolution) keepLastGood(name string, last File, load loader) {
	// It stays saved even if it does not load here: a newer release may have saved it.
	r.Saved[name] = last
	if v, ok := load.find(last, name); ok {
		v.LastGood = true
		r.InForce[name] = v
	}
}

// award gives a name to the file that had it, or else to the oldest.
func (r *Resolution) award(name string, claims []Version, last File) {
	if _, taken := r.Saved[name]; !taken {
		incumbent := slices.IndexFunc(claims, func(v Version) bool { return v.String() == last.String() })
		winner := claims[max(incumbent, 0)]
		r.InForce[name], r.Saved[name] = winner, winner.File
	}
	for _, claim := range claims {
		if holder := r.Saved[name]; claim.String() != holder.String() {
			r.Problems = append(r.Problems, Problem{claim.String(), Waiting, WaitingMessage(claim.File, name, holder)})
		}
	}
}

// WaitingMessage says that a file's policy has a name that is in use.
func WaitingMessage(file File, name string, holder File) string {
	return fmt.Sprintf("%s: policy %q is already defined by %s; this one takes over when that is deleted", file, name, holder)
}

var nameField = regexp.MustCompile(`(?m)^(?:name|\s*"name"):\s*["']?([a-z0-9-]{1,63})["']?,?\s*(?:#.*)?$`)

// mentions returns the names of the policies that a file seems to define, although it does not load.
func mentions(file File) (names []string) {
	text, _ := yamldoc.UTF8([]byte(file.Text)) // what does not decode mentions nothing
	for _, match := range nameField.FindAllSubmatch(text, -1) {
		names = append(names, string(match[1]))
	}
	return names
}

// Policies returns the policies in force, in the order that they run.
func (r *Resolution) Policies() []*engine.Policy {
	var policies []*engine.Policy
	for _, name := range slices.Sorted(maps.Keys(r.InForce)) {
		policies = append(policies, r.InForce[name].Policy)
	}
	return policies
}

// Specs returns the specs of some policies.
func Specs(policies []*engine.Policy) []*policy.Spec {
	specs := make([]*policy.Spec, len(policies))
	for i, p := range policies {
		specs[i] = &p.Spec
	}
	return specs
}
