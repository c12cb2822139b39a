package jsontree

import "slices"

// Several writers take turns on one tree. Each sees which edits are its own, and can have them taken
// back, because those of the writers before it are committed. A patch covers them all.

// Commit makes the edits below n part of what later edits are compared with, and reverted to.
func (n *Node) Commit() {
	if !n.dirty {
		return
	}
	type extent struct {
		node       *Node
		start, end int
	}
	extents := make([]extent, 0, 16)
	text := string(n.appendJSON(make([]byte, 0, len(n.raw)*9/8+64), func(dirty *Node, start, end int) {
		extents = append(extents, extent{dirty, start, end})
	}))
	for _, e := range extents {
		if !e.node.isNew && e.node.extras().source == "" {
			e.node.extra.source = e.node.raw
		}
		e.node.raw = text[e.start:e.end]
	}
	n.forgetEdits()
}

func (n *Node) forgetEdits() {
	n.dirty, n.added = false, false
	if n.extra != nil {
		n.extra.committed, n.extra.shrunk = nil, false
	}
	for _, kid := range n.kids {
		if kid.Edited() {
			kid.forgetEdits()
		}
	}
}

// Revert takes back the edits below n since the last commit.
func (n *Node) Revert() {
	if !n.dirty {
		return
	}
	if e := n.extra; e != nil && e.committed != nil {
		for _, kid := range n.kids {
			kid.removed = true
		}
		n.kids, e.committed, e.shrunk, e.byKey = slices.Clone(e.committed), nil, false, nil
		n.indexKeys()
	}
	for _, kid := range n.kids {
		kid.removed = false
		kid.Revert()
	}
	n.dirty = false
}

// Differs reports whether the edits since the last commit have left n with another value.
func (n *Node) Differs() bool {
	switch e := n.extra; {
	case !n.dirty:
		return false
	case e != nil && e.shrunk:
		return !Equal(Literal(n.raw), n)
	case e != nil && e.committed != nil && len(e.committed) != len(n.kids):
		return true
	default:
		return slices.ContainsFunc(n.kids, (*Node).Differs)
	}
}

// Changed reports whether a member of an object has been added, edited or removed since the last
// commit. Before is then its value at that time, or nil.
func (n *Node) Changed(key string) (before *Node, changed bool) {
	if !n.Edited() {
		return nil, false
	}
	kid := n.Get(key)
	if kid != nil && !kid.added {
		if !kid.dirty {
			return nil, false
		}
		return Literal(kid.raw), true
	}
	if e := n.extra; e != nil && e.shrunk {
		if i := slices.IndexFunc(e.committed, func(old *Node) bool { return old.key == key }); i >= 0 {
			before = Literal(e.committed[i].raw)
		}
	}
	return before, !Equal(before, kid)
}

// OnlyGrew reports whether an object or array still has every child that it had at the last commit.
func (n *Node) OnlyGrew() bool { return n != nil && !n.added && (n.extra == nil || !n.extra.shrunk) }

// AsCommitted returns n as it was at the last commit.
func (n *Node) AsCommitted() *Node { return Literal(n.raw) }

// AsParsed returns n as it was before any edit.
func (n *Node) AsParsed() *Node {
	if n.extra != nil && n.extra.source != "" {
		return Literal(n.extra.source)
	}
	return Literal(n.raw)
}
