package policystore

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/yamldoc"
	"graft.sh/graft/pkg/mutate"
)

// A File is one key of one ConfigMap.
type File struct {
	ConfigMap string `json:"configMap"`
	Key       string `json:"key"`
	// Text is bytes, since a file in binaryData need not be UTF-8.
	Text []byte `json:"text"`
}

func (f File) String() string { return f.ConfigMap + "/" + f.Key }

// Files returns the files in some ConfigMaps, the oldest ConfigMap's first.
func Files(configMaps ...corev1.ConfigMap) []File {
	var files []File
	for _, configMap := range slices.SortedFunc(slices.Values(configMaps), func(a, b corev1.ConfigMap) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
	}) {
		for _, key := range slices.Sorted(maps.Keys(configMap.Data)) {
			files = append(files, File{configMap.Name, key, []byte(configMap.Data[key])})
		}
		for _, key := range slices.Sorted(maps.Keys(configMap.BinaryData)) {
			files = append(files, File{configMap.Name, key, configMap.BinaryData[key]})
		}
	}
	return files
}

// A Version is a policy and the file that it came from.
type Version struct {
	File
	Policy *mutate.Policy
	// LastGood is set if the file has a later version that cannot be in force.
	LastGood bool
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
	// CannotRun is a policy that lacks a permission, a resource, or room for its entries.
	CannotRun ProblemKind = "cannot_run"
	// Waiting is a sound policy whose name another has.
	Waiting ProblemKind = "waiting"
)

// A Resolution says which policies are in force.
type Resolution struct {
	InForce  map[string]Version
	Problems []Problem
	// Saved is what a restart must find.
	Saved map[string]File
	// Loading is set if some policy is waiting for its caches.
	Loading error
}

// A loader compiles a file.
type loader func(File) ([]*mutate.Policy, error)

// find returns a policy of a file, or nil if the file lacks it or does not load.
func (load loader) find(file File, name string) *mutate.Policy {
	policies, _ := load(file)
	if i := slices.IndexFunc(policies, func(p *mutate.Policy) bool { return p.Name == name }); i >= 0 {
		return policies[i]
	}
	return nil
}

// resolve decides what is in force, given the files and the last good versions.
// Check says why a policy cannot run.
func resolve(files []File, saved map[string]File, load loader, check func(*policy.Spec) error) Resolution {
	r := Resolution{InForce: map[string]Version{}, Saved: map[string]File{}}
	// For each name, claims has the versions that could be in force. Unfit has the
	// files that seem to be meant for that name, but do not load or cannot run yet.
	claims, unfit := map[string][]Version{}, map[string][]string{}
	for _, file := range files {
		policies, err := load(file)
		if err != nil {
			r.Problems = append(r.Problems, Problem{file.String(), Invalid, err.Error()})
			for name, last := range saved {
				if last.String() == file.String() || mentions(file, name) {
					unfit[name] = append(unfit[name], file.String())
				}
			}
		}
		for _, p := range policies {
			if r.admit(file, p, saved[p.Name], check(&p.Spec)) {
				claims[p.Name] = append(claims[p.Name], Version{File: file, Policy: p})
				continue
			}
			for _, name := range append(formerNames(file, policies, p, saved), p.Name) {
				unfit[name] = append(unfit[name], file.String())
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
	return r
}

// formerNames returns the names that p may have been renamed from: if its own is
// new, those that its file used to define and no longer does.
func formerNames(file File, policies []*mutate.Policy, p *mutate.Policy, saved map[string]File) (names []string) {
	if _, known := saved[p.Name]; known {
		return nil
	}
	for name, last := range saved {
		stillDefined := slices.ContainsFunc(policies, func(other *mutate.Policy) bool { return other.Name == name })
		if last.String() == file.String() && !stillDefined {
			names = append(names, name)
		}
	}
	return names
}

// admit reports whether a version may be in force. One that already is stays,
// and answers with faults if it has to.
func (r *Resolution) admit(file File, p *mutate.Policy, last File, err error) bool {
	switch {
	case errors.Is(err, watch.ErrSyncing):
		r.Loading = fmt.Errorf("policy %q: %w", p.Name, err)
	case err != nil:
		r.Problems = append(r.Problems, Problem{file.String(), CannotRun, fmt.Sprintf("%s: policy %q cannot run: %v", file, p.Name, err)})
	}
	return err == nil || slices.Equal(last.Text, file.Text)
}

func (r *Resolution) keepLastGood(name string, last File, load loader) {
	// It stays saved even if it does not load here: a newer release may have saved it.
	r.Saved[name] = last
	if p := load.find(last, name); p != nil {
		r.InForce[name] = Version{File: last, Policy: p, LastGood: true}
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

// mentions reports whether a file that does not load seems to define a policy.
func mentions(file File, name string) bool {
	text, _ := yamldoc.UTF8(file.Text) // what does not decode mentions nothing
	return regexp.MustCompile(`(?m)^(name|\s*"name"):\s*["']?` + regexp.QuoteMeta(name) + `["']?,?\s*(#.*)?$`).Match(text)
}
