package jsontree

import (
	"slices"
)

// Edits counts the changes made so far to n's whole document.
func (n *Node) Edits() int { return n.doc.edits }

// Set gives an object's member a copy of value, and returns the member. Setting
// what is already there is no edit.
func (n *Node) Set(key string, value *Node) *Node {
	old := n.Get(key)
	if old != nil && Equal(old, value) {
		return old
	}
	kid := n.adopt(value)
	kid.key = key
	n.keys |= filterFor(key)
	if old == nil {
		n.kids = append(n.kids, kid)
		if filled := n.doc.filled; filled != nil {
			*filled = append(*filled, kid)
		}
	} else {
		n.kids[slices.Index(n.kids, old)] = kid
		n.release(old)
	}
	if n.extra != nil && n.extra.byKey != nil {
		n.extra.byKey[key] = kid
	}
	n.indexKeys()
	return kid
}

// Ensure returns the object at a path of keys, creating what is missing.
func (n *Node) Ensure(path ...string) *Node {
	for _, key := range path {
		next := n.Get(key)
		if next.Kind() != Object {
			next = n.Set(key, &Node{raw: "{}"})
		}
		n = next
	}
	return n
}

// Insert puts a copy of value at index i of an array, and returns the copy.
func (n *Node) Insert(i int, value *Node) *Node {
	kid := n.adopt(value)
	n.kids = slices.Insert(n.kids, i, kid)
	return kid
}

// Append adds a copy of value to the array that is n's member key, creating
// the array if need be, and returns the copy.
func (n *Node) Append(key string, value *Node) *Node {
	list := n.Get(key)
	if list.Kind() != Array {
		list = n.Set(key, &Node{raw: "[]"})
	}
	return list.Insert(len(list.Children()), value)
}

// Remove takes n out of the object or array that holds it.
func (n *Node) Remove() {
	if n == nil || n.parent == nil || n.removed {
		return
	}
	parent := n.parent
	parent.touch()
	i := slices.Index(parent.kids, n)
	parent.kids = slices.Delete(parent.kids, i, i+1)
	parent.release(n)
	if parent.extra != nil {
		delete(parent.extra.byKey, n.key)
	}
}

// adopt returns a copy of value that is about to become n's child.
func (n *Node) adopt(value *Node) *Node {
	// Read the text before touch marks the ancestors of n as edited, since value may be one of them.
	raw := value.JSON()
	n.touch()
	kid := n.doc.newNode()
	*kid = Node{doc: n.doc, parent: n, raw: raw, added: true, isNew: true}
	return kid
}

// release records that kid is no longer n's child.
func (n *Node) release(kid *Node) {
	kid.removed = true
	if !kid.added {
		n.extra.shrunk = true
	}
}

// touch is called before each edit of n's children. It saves them for Revert and Patch, counts the
// edit, and marks n and its ancestors.
func (n *Node) touch() {
	kids := n.Children()
	if !n.added && n.extras().committed == nil {
		n.extra.committed = n.doc.keep(kids)
		if n.extra.parsed == nil {
			n.extra.parsed = n.extra.committed
		}
	}
	n.doc.edits++
	for ; n != nil && !n.dirty; n = n.parent {
		n.dirty, n.touched = true, true
	}
}

// Detach makes n a root, so that its edits do not show in the text of what held it.
func (n *Node) Detach() *Node {
	if n != nil {
		n.parent = nil
	}
	return n
}

// Filled runs an edit, and returns the members that it added to objects of n's document, in order.
func (n *Node) Filled(edit func()) (members []*Node) {
	n.doc.filled = &members
	defer func() { n.doc.filled = nil }()
	edit()
	return members
}

// Removed reports whether n, or something that holds it, has been taken out of its tree.
func (n *Node) Removed() bool {
	for ; n != nil; n = n.parent {
		if n.removed {
			return true
		}
	}
	return false
}
