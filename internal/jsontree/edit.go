package jsontree

import "slices"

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
	*kid = Node{doc: n.doc, parent: n, raw: raw, added: true}
	return kid
}

// release records that kid is no longer n's child.
func (n *Node) release(kid *Node) {
	kid.removed = true
	if !kid.added {
		n.extras().removed = append(n.extras().removed, kid)
	}
}

// touch is called before each edit of n's children. It saves an array's original items for Patch,
// counts the edit, and marks n and its ancestors as dirty.
func (n *Node) touch() {
	kids := n.Children()
	if n.Kind() == Array && !n.added && n.extras().parsed == nil {
		n.extra.parsed = append([]*Node{}, kids...)
	}
	n.doc.edits++
	for ; n != nil && !n.dirty; n = n.parent {
		n.dirty = true
	}
}

// Changed reports whether an object's member has been added, edited or removed since it was
// parsed. Before is then its value as it was parsed, or nil.
func Changed(object *Node, key string) (before *Node, changed bool) {
	if object == nil || (!object.dirty && !object.added) {
		return nil, false
	}
	kid := object.Get(key)
	if kid != nil && !kid.added {
		if !kid.dirty {
			return nil, false
		}
		return Literal(kid.raw), true
	}
	if object.extra != nil {
		if i := slices.IndexFunc(object.extra.removed, func(old *Node) bool { return old.key == key }); i >= 0 {
			before = Literal(object.extra.removed[i].raw)
		}
	}
	return before, !Equal(before, kid)
}

// Removed reports whether n, or something that holds it, has been taken out of its tree.
func Removed(n *Node) bool {
	for ; n != nil; n = n.parent {
		if n.removed {
			return true
		}
	}
	return false
}

// OnlyGrew reports whether an object or array still has every child that it was parsed with.
func OnlyGrew(n *Node) bool {
	return n != nil && !n.added && (n.extra == nil || len(n.extra.removed) == 0)
}
