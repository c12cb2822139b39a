package policystore

import (
	"crypto/sha256"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/serve/registration"
)

// Overlap is how long after a change a write may still have been mutated by the policies from before it.
const Overlap = 5 * time.Second

// A Roster is what a replica answers with. It never changes once made.
type Roster struct {
	// Set holds the policies in force.
	*admit.Set
	// Version is the same on replicas that have the same Set, and never comes back after a change.
	Version string
	// Deleted holds the policies that an entry which names one may still call.
	Deleted map[string]*engine.Policy

	layout registration.Layout
	// namespaces holds the namespace selector of each entry that goes by labels.
	namespaces map[string]labels.Selector
	former     []former
	// lacks says which saved policy this replica cannot load.
	lacks error
}

// A former is what was in force until a moment ago.
type former struct {
	policies []*engine.Policy
	until    time.Time
}

// versionOf identifies the policies in force.
func versionOf(generation int, r *Resolution) string {
	return fmt.Sprintf("%d-%.5x", generation, digestOf(r.InForce, func(v Version) string { return v.Text }))
}

// digestOf identifies some policies by their names and texts.
func digestOf[V Version | item](policies map[string]V, textOf func(V) string) string {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		text := textOf(policies[name])
		_, _ = fmt.Fprintf(hash, "%s %d %s", name, len(text), text) // a hash never fails to write
	}
	return string(hash.Sum(nil))
}

// advance returns the roster that follows from a decision. Settings is nil if Graft writes no entries.
func (r *Roster) advance(d *decision, settings *registration.Settings, now time.Time) *Roster {
	next := *r
	next.Version, next.Deleted, next.lacks = d.version, d.deleted, nil
	next.former = slices.DeleteFunc(slices.Clone(r.former), func(f former) bool { return now.After(f.until) })
	for _, name := range slices.Sorted(maps.Keys(d.Saved)) {
		if _, inForce := d.InForce[name]; !inForce {
			next.lacks = fmt.Errorf("other replicas may have policy %q in force, and this one cannot load it", name)
		}
	}
	policies := d.Policies()
	isSame := slices.Equal(policies, r.Policies())
	if isSame && next.Version == r.Version {
		next.Set = r.WithDeparting(d.departing)
		return &next
	}
	// What a replica finds at its start is no change. Otherwise every restart
	// would let writes past each requirement for a few seconds.
	if r.Version != "" && !isSame {
		next.former = append(next.former, former{r.Policies(), now.Add(Overlap)})
	}
	next.Set, next.namespaces = admit.NewSet(policies...).WithDeparting(d.departing), map[string]labels.Selector{}
	if settings != nil {
		next.layout = registration.Entries(*settings, next.Set, next.Version)
	}
	for _, entries := range next.layout {
		for _, entry := range entries {
			route, _ := policy.ParseRoute(webhookconfig.Path(entry))
			if apiserver.NeedsLabels(entry.NamespaceSelector.MatchExpressions) {
				next.namespaces[route.Entry], _ = metav1.LabelSelectorAsSelector(entry.NamespaceSelector) // policies have valid ones
			}
		}
	}
	return &next
}

// Proven returns what a call through an entry proves about the labels of its namespace, or nil.
func (r *Roster) Proven(entry string) labels.Selector { return r.namespaces[entry] }

// Judges yields each set that may have mutated a write that is being validated now, the latest first.
func (r *Roster) Judges(now time.Time) iter.Seq[*admit.Set] {
	return func(yield func(*admit.Set) bool) {
		if !yield(r.Set) {
			return
		}
		for _, f := range slices.Backward(r.former) {
			if now.After(f.until) || !yield(admit.NewSet(f.policies...)) {
				return
			}
		}
	}
}

// held returns every policy that the roster refers to, those in force first.
func (r *Roster) held() []*engine.Policy {
	held := slices.Clone(r.Policies())
	for _, name := range slices.Sorted(maps.Keys(r.Deleted)) {
		held = append(held, r.Deleted[name])
	}
	seen := sets.New(held...)
	for _, f := range r.former {
		for _, p := range f.policies {
			if !seen.Has(p) {
				held = append(held, p)
				seen.Insert(p)
			}
		}
	}
	return held
}

// answersFor reports whether a call may still be counted for a policy.
func (r *Roster) answersFor(name string) bool { return r.Find(name) != nil || r.Deleted[name] != nil }
