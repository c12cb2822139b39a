package registration

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A selector is a label selector in a form that can be intersected and subtracted. It holds what each of some labels
// may be. It is never changed once made, and nil selects everything.
type selector map[string]values

// values is what one label may be.
type values struct {
	// listed is sorted. With allBut it has the values that the label must not have.
	listed      []string
	allBut      bool
	mayBeAbsent bool
}

type term = metav1.LabelSelectorRequirement

func valuesOf(t term) values {
	return values{
		listed:      slices.Compact(slices.Sorted(slices.Values(t.Values))),
		allBut:      t.Operator == metav1.LabelSelectorOpNotIn || t.Operator == metav1.LabelSelectorOpExists,
		mayBeAbsent: t.Operator == metav1.LabelSelectorOpNotIn || t.Operator == metav1.LabelSelectorOpDoesNotExist,
	}
}

func (v values) has(value string) bool {
	_, isListed := slices.BinarySearch(v.listed, value)
	return isListed != v.allBut
}

func (v values) not() values { return values{v.listed, !v.allBut, !v.mayBeAbsent} }

func (v values) and(other values) values {
	both := values{allBut: v.allBut && other.allBut, mayBeAbsent: v.mayBeAbsent && other.mayBeAbsent}
	both.listed = slices.DeleteFunc(union(v.listed, other.listed), func(value string) bool {
		return (v.has(value) && other.has(value)) == both.allBut
	})
	return both
}

func (v values) isList() bool { return !v.allBut && !v.mayBeAbsent }

func (v values) isEmpty() bool { return v.isList() && len(v.listed) == 0 }

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// selectorOf reports false if nothing can meet all the terms.
func selectorOf(terms []term) (s selector, possible bool) {
	for _, t := range terms {
		if s, possible = s.and(t.Key, valuesOf(t)); !possible {
			return nil, false
		}
	}
	return s, true
}

func (s selector) and(key string, v values) (_ selector, possible bool) {
	if before, ok := s[key]; ok {
		v = before.and(v)
	}
	return s.with(key, v), !v.isEmpty()
}

func (s selector) with(key string, v values) selector {
	next := selector{}
	maps.Copy(next, s)
	next[key] = v
	return next
}

func (s selector) terms() (terms []term) {
	for _, key := range slices.Sorted(maps.Keys(s)) {
		add := func(operator metav1.LabelSelectorOperator, values ...string) {
			terms = append(terms, term{Key: key, Operator: operator, Values: values})
		}
		switch v := s[key]; {
		case v.isList():
			add(metav1.LabelSelectorOpIn, v.listed...)
		case !v.allBut:
			add(metav1.LabelSelectorOpDoesNotExist)
		default:
			if !v.mayBeAbsent {
				add(metav1.LabelSelectorOpExists)
			}
			if len(v.listed) > 0 {
				add(metav1.LabelSelectorOpNotIn, v.listed...)
			}
		}
	}
	return terms
}

func (s selector) String() string {
	var text strings.Builder
	for _, t := range s.terms() {
		text.WriteString(t.Key + " " + string(t.Operator) + " " + strings.Join(t.Values, ",") + ";")
	}
	return text.String()
}

// split returns what a selector shares with another, if anything, and pieces that make up the rest and do not overlap.
// It goes term by term, since a term has a negation and a selector has none.
func (s selector) split(by selector) (inside selector, meets bool, outside []selector) {
	inside = s
	for _, t := range by.terms() {
		if piece, possible := inside.and(t.Key, valuesOf(t).not()); possible {
			outside = append(outside, piece)
		}
		if inside, meets = inside.and(t.Key, valuesOf(t)); !meets {
			return nil, false, []selector{s}
		}
	}
	return inside, true, outside
}

func (s selector) covers(other selector) bool {
	for key, v := range s {
		if theirs, limited := other[key]; !limited || !theirs.and(v.not()).isEmpty() {
			return false
		}
	}
	return true
}

func (s selector) meets(other selector) bool {
	for key, v := range s {
		if theirs, limited := other[key]; limited && theirs.and(v).isEmpty() {
			return false
		}
	}
	return true
}

// hull returns a selector that takes all that some others do, and little more.
func hull(selectors []selector) selector {
	all := maps.Clone(selectors[0])
	for _, s := range selectors[1:] {
		for key, v := range all {
			other, limited := s[key]
			either := v.not().and(other.not()).not()
			// No terms can say "one of these, or absent".
			if all[key] = either; !limited || (!either.allBut && either.mayBeAbsent && len(either.listed) > 0) {
				delete(all, key)
			}
		}
	}
	return all
}

// unite joins the selectors that differ only in the list of values of one label.
func unite(selectors []selector) []selector {
	uses := map[string]int{}
	for _, s := range selectors {
		for key := range s {
			uses[key]++
		}
	}
	maps.DeleteFunc(uses, func(_ string, count int) bool { return count == 1 })
	for _, key := range slices.Sorted(maps.Keys(uses)) {
		var united []selector
		places, lists := map[string]int{}, map[int][]string{}
		for _, s := range selectors {
			v, limited := s[key]
			if !limited || !v.isList() {
				united = append(united, s)
				continue
			}
			rest := s.with(key, values{}).String()
			if _, seen := places[rest]; !seen {
				places[rest], united = len(united), append(united, s)
			}
			lists[places[rest]] = append(lists[places[rest]], v.listed...)
		}
		for at, listed := range lists {
			united[at] = united[at].with(key, values{listed: union(listed, nil)})
		}
		selectors = united
	}
	return selectors
}
