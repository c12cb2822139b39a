package jsontree

import "strings"

// A Mask says which parts of a document to keep. It is the JSON of a tree of keys, where true keeps all that is below.
// The keys below a list are those of its items. The empty Mask keeps everything.
type Mask string

// MaskOf returns the Mask that keeps some paths.
func MaskOf(paths ...[]string) Mask {
	tree := Literal("{}")
	for _, path := range paths {
		if len(path) == 0 {
			return ""
		}
		if last := len(path) - 1; !tree.Toward(path).True() {
			tree.Ensure(path[:last]...).Set(path[last], Literal("true"))
		}
	}
	return Mask(tree.JSON())
}

// Union keeps what either does. It is m itself if that keeps all that the other does.
func (m Mask) Union(other Mask) Mask {
	if m == other || m == "" {
		return m
	}
	if other == "" {
		return ""
	}
	var add func(into, from *Node)
	add = func(into, from *Node) {
		for _, kid := range from.Children() {
			if held := into.Get(kid.key); held == nil || kid.True() {
				into.Set(kid.key, kid)
			} else if !held.True() {
				add(held, kid)
			}
		}
	}
	tree := Literal(string(m))
	add(tree, Literal(string(other)))
	return Mask(tree.JSON())
}

// Apply returns what a Mask keeps of a document, which must be valid JSON.
func (m Mask) Apply(text string) string {
	if m == "" {
		return text
	}
	document := Literal(text)
	if kept := masked(document, Literal(string(m))).JSON(); document.Err() == nil {
		return kept
	}
	return text
}

func masked(n, mask *Node) *Node {
	if !mask.True() && n.Kind() == Array {
		var items []string
		for _, item := range n.Items() {
			items = append(items, masked(item, mask).JSON())
		}
		return Literal("[" + strings.Join(items, ",") + "]")
	}
	if mask.True() || n.Kind() != Object {
		return n
	}
	kept := Literal("{}")
	for _, key := range mask.Children() {
		if member := n.Get(key.key); member != nil {
			kept.Set(key.key, masked(member, key))
		}
	}
	return kept
}
