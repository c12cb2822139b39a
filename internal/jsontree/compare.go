package jsontree

import "slices"

// Equal reports whether two values are the same, whatever the order of members
// and the spelling of strings.
func Equal(a, b *Node) bool {
	if a.Kind() != b.Kind() {
		return false
	}
	if a.Kind() == Null || (!a.dirty && !b.dirty && a.raw == b.raw) {
		return true
	}
	switch a.Kind() {
	case String:
		return a.Str() == b.Str()
	case Array:
		return slices.EqualFunc(a.Children(), b.Children(), Equal)
	case Object:
		return len(a.Children()) == len(b.Children()) && !slices.ContainsFunc(a.Children(), func(kid *Node) bool {
			other := b.Get(kid.key)
			return other == nil || !Equal(kid, other)
		})
	default:
		return false
	}
}

// Includes reports whether whole has all that part has. It may also have what the API server added later.
func Includes(whole, part *Node) bool {
	if part.Kind() < Array {
		return Equal(whole, part)
	}
	return !slices.ContainsFunc(part.Children(), func(kid *Node) bool {
		if part.Kind() == Object {
			return !Includes(whole.Get(kid.Key()), kid)
		}
		return !slices.ContainsFunc(whole.Items(), func(item *Node) bool { return Includes(item, kid) })
	})
}

// Overlap reports whether two paths are the same, or one leads through the other.
func Overlap(a, b []string) bool {
	shared := min(len(a), len(b))
	return slices.Equal(a[:shared], b[:shared])
}
