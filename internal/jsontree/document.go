package jsontree

import (
	"sync"
)

// A document is what the nodes of one tree share.
type document struct {
	spans []span
	free  []Node // unused nodes; allocating them in blocks makes less work for the garbage collector
	room  *room  // nil unless the tree can be recycled
	nodes int
	edits int
	// filled, if set, collects the members that Set adds.
	filled *[]*Node
}

// A room is the memory that the review of an ordinary Pod needs. A larger document allocates the rest.
type room struct {
	nodes    [192]Node
	spans    [64]span
	kids     [256]*Node
	usedKids int
}

var rooms = sync.Pool{New: func() any { return new(room) }}

// ParseRecyclable is like [Parse], for a tree that is soon given to [Node.Recycle].
func ParseRecyclable(text string) (*Node, error) {
	room, _ := rooms.Get().(*room)
	return parse(text, &document{spans: room.spans[:0], free: room.nodes[:], room: room})
}

// Recycle hands the memory of n's tree to a later one. No node of the tree may be used afterwards, but text
// that was taken from it stays valid.
func (n *Node) Recycle() {
	if n == nil || n.doc.room == nil {
		return
	}
	doc, room := n.doc, n.doc.room
	clear(room.nodes[:min(doc.nodes, len(room.nodes))])
	clear(room.kids[:room.usedKids])
	room.usedKids = 0
	*doc = document{}
	rooms.Put(room)
}

func (d *document) newNode() *Node {
	if len(d.free) == 0 {
		d.free = make([]Node, min(4+d.nodes, 32))
	}
	n := &d.free[0]
	d.free = d.free[1:]
	d.nodes++
	return n
}

// keep returns a copy of kids, with space for one more.
func (d *document) keep(kids []*Node) []*Node {
	room := d.room
	if room == nil || room.usedKids+len(kids) >= len(room.kids) {
		return append(make([]*Node, 0, len(kids)+1), kids...)
	}
	start := room.usedKids
	room.usedKids += len(kids) + 1
	return append(room.kids[start:start:room.usedKids], kids...)
}
