package export

import (
	"slices"
	"strings"
)

// A path names parts of an object. The step into a list is the key of the item. A step may offer
// alternatives, with | between them, or end in * to be a prefix.
type path []string

const (
	anyStep = "*"
	// membership ends the path of a read that only asks which items a list has.
	membership = "(membership)"
)

func (p path) to(steps ...string) path { return slices.Concat(p, steps) }

func (p path) String() string {
	return strings.ReplaceAll(strings.TrimSuffix(strings.Join(p, "."), ".*."+membership), ".*", "[*]")
}

// overlaps reports whether one path may lead to the other, or through it.
func (p path) overlaps(other path) bool {
	for i := range min(len(p), len(other)) {
		if !stepsMeet(p[i], other[i]) {
			return false
		}
	}
	return true
}

func stepsMeet(a, b string) bool {
	covers := func(pattern, step string) bool {
		prefix, isPrefix := strings.CutSuffix(pattern, "*")
		return pattern == step || (isPrefix && strings.HasPrefix(step, prefix))
	}
	for one := range strings.SplitSeq(a, "|") {
		for other := range strings.SplitSeq(b, "|") {
			if covers(one, other) || covers(other, one) {
				return true
			}
		}
	}
	return false
}
