package registration

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/kube/celtree"
)

// Each call costs the API server more than all the policies cost Graft, and any call runs them all. So the requests
// that policies claim are cut into regions that do not overlap, and each is sent once.

// Past these bounds regions overlap, which costs a second call and changes no result.
const (
	// maxRegions is how many the claims on one resource may be cut into.
	maxRegions = 64
	// maxSubtracted is how many earlier regions are taken out of a later one.
	maxSubtracted = 32
	// maxTests bounds the tests of a region, and maxExcepted the regions whose tests it repeats.
	maxTests, maxExcepted = 16, 4
	// maxCompared is how many regions are compared with each other. Etcd has no room for an entry each for more,
	// and finding that out must not take long.
	maxCompared = MaxBytes / reservedBundle
)

// A region is some of the requests for a resource.
type region struct {
	namespaces selector
	// A request must pass one of tests, if there are any, and none of except.
	tests       []test
	except      [][]test
	failsClosed bool
	timeout     int32
}

// A test is what a claim asks of a request beside its namespace.
type test struct {
	objects   selector
	condition string
}

func (t test) covers(other test) bool {
	return (t.condition == "" || t.condition == other.condition) && t.objects.covers(other.objects)
}

// implies reports whether a request that passes the tests of a region is sure to pass those of another.
func (r *region) implies(other *region) bool {
	isCovered := func(t test) bool { return slices.ContainsFunc(other.tests, func(o test) bool { return o.covers(t) }) }
	return other.tests == nil || (r.tests != nil && !slices.ContainsFunc(r.tests, func(t test) bool { return !isCovered(t) }))
}

// regionsOf returns regions that together take just what some claims do, and fail closed just where one does.
// It cuts them into no more than most.
func regionsOf(claims []*admit.Claim, hasNamespace bool, most int) (regions []region) {
	wholes := gather(claims, hasNamespace)
	var earlier []region
	for _, whole := range wholes {
		covers := func(e region) bool { return whole.implies(&e) && e.namespaces.covers(whole.namespaces) }
		if len(earlier) <= maxCompared && slices.ContainsFunc(earlier, covers) {
			continue
		}
		pieces := []region{whole}
		for i := 0; i < len(earlier) && len(earlier) <= maxSubtracted; i++ {
			if cut := subtract(pieces, &earlier[i]); len(regions)+len(cut) <= most {
				pieces = cut
			}
		}
		regions, earlier = append(regions, pieces...), append(earlier, whole)
	}
	// A call runs every policy that matches, whichever entry it comes through.
	slices.SortFunc(wholes, func(a, b region) int { return cmp.Compare(b.timeout, a.timeout) })
	for i := range regions {
		r := &regions[i]
		for _, whole := range wholes {
			if whole.timeout <= r.timeout {
				break
			}
			if (r.failsClosed || !whole.failsClosed) && (len(earlier) > maxCompared || r.namespaces.meets(whole.namespaces)) {
				r.timeout = whole.timeout
			}
		}
	}
	return regions
}

func subtract(pieces []region, taken *region) (rest []region) {
	for _, piece := range pieces {
		inside, meets, outside := piece.namespaces.split(taken.namespaces)
		isCovered := piece.implies(taken)
		if !meets || (!isCovered && len(piece.except) == maxExcepted) {
			rest = append(rest, piece)
			continue
		}
		for _, piece.namespaces = range outside {
			rest = append(rest, piece)
		}
		if !isCovered {
			piece.namespaces, piece.except = inside, append(slices.Clip(piece.except), taken.tests)
			rest = append(rest, piece)
		}
	}
	return rest
}

// gather turns claims into as few regions as it can, which may overlap. Those that fail closed come first, so that they
// keep what they share with others. Then come the widest.
func gather(claims []*admit.Claim, hasNamespace bool) (regions []region) {
	for _, claim := range claims {
		namespaces, possible := selectorOf(claim.Namespaces)
		if !hasNamespace {
			namespaces, possible = nil, true
		}
		if objects, selects := selectorOf(claim.Objects); possible && selects {
			regions = append(regions, region{
				namespaces: namespaces, tests: []test{{objects, claim.Condition}},
				failsClosed: claim.FailsClosed, timeout: claim.TimeoutSeconds,
			})
		}
	}
	regions = joinNamespaces(joinTests(regions))
	rank := func(r region) []int {
		if r.failsClosed {
			return []int{0, len(r.tests), len(r.namespaces)}
		}
		return []int{1, len(r.tests), len(r.namespaces)}
	}
	slices.SortStableFunc(regions, func(a, b region) int { return slices.Compare(rank(a), rank(b)) })
	return regions
}

// joinTests joins regions of one test each that have the same namespaces.
func joinTests(regions []region) (joined []region) {
	for _, alike := range groupBy(regions, func(r region) string { return fmt.Sprint(r.failsClosed, r.namespaces) }) {
		whole, tests := alike[0], []test{}
		for _, r := range alike {
			whole.timeout, tests = max(whole.timeout, r.timeout), append(tests, r.tests...)
		}
		if slices.ContainsFunc(tests, func(t test) bool { return t.covers(test{}) }) {
			whole.tests = nil
			joined = append(joined, whole)
			continue
		}
		for whole.tests = range slices.Chunk(fewest(tests), maxTests) {
			joined = append(joined, whole)
		}
	}
	return joined
}

// fewest returns tests of which a request passes one just if it passes one of some others.
func fewest(tests []test) (few []test) {
	for _, alike := range groupBy(tests, func(t test) string { return t.condition }) {
		var selectors []selector
		for _, same := range groupBy(alike, func(t test) string { return t.objects.String() }) {
			selectors = append(selectors, same[0].objects)
		}
		for _, objects := range unite(selectors) {
			few = append(few, test{objects, alike[0].condition})
		}
	}
	return few
}

// joinNamespaces joins regions that differ only in the values of one label of the namespace.
func joinNamespaces(regions []region) (joined []region) {
	for _, alike := range groupBy(regions, func(r region) string { return fmt.Sprint(r.failsClosed, r.timeout, passes(r.tests)) }) {
		whole, selectors := alike[0], []selector{}
		for _, r := range alike {
			selectors = append(selectors, r.namespaces)
		}
		for _, whole.namespaces = range unite(selectors) {
			joined = append(joined, whole)
		}
	}
	return joined
}

// passes returns CEL for whether a request passes one of some tests. As with an objectSelector, either object will do.
func passes(tests []test) string {
	var either []string
	for _, t := range tests {
		var both, objects []string
		if t.condition != "" {
			both = append(both, "("+t.condition+")")
		}
		for _, name := range []string{celtree.Object, celtree.OldObject} {
			selects := celtree.Selects(t.objects.terms(), name)
			objects = append(objects, fmt.Sprintf("%s != null && has(%[1]s.metadata) && %s", name, selects))
		}
		if len(t.objects) > 0 {
			both = append(both, "("+strings.Join(objects, " || ")+")")
		}
		either = append(either, strings.Join(both, " && "))
	}
	return strings.Join(either, " || ")
}

// groupBy keeps the order of the items, and of the first item of each group.
func groupBy[T any, K comparable](items []T, keyOf func(T) K) (groups [][]T) {
	places := map[K]int{}
	for _, item := range items {
		key := keyOf(item)
		if _, seen := places[key]; !seen {
			places[key], groups = len(groups), append(groups, nil)
		}
		groups[places[key]] = append(groups[places[key]], item)
	}
	return groups
}
