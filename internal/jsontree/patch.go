package jsontree

import (
	"slices"
	"strconv"
)

// Patch returns the JSON Patch (RFC 6902) that turns n as parsed into n as it
// is now, or nil if the two are equal. Paths start at n.
func (n *Node) Patch() []byte {
	if n == nil || !n.touched {
		return nil
	}
	w := patchWriter{out: make([]byte, 0, 1024), path: make([]byte, 0, 96)}
	w.walk(n)
	if len(w.out) == 0 {
		return nil
	}
	w.out[0] = '[' // in place of the first operation's comma
	return append(w.out, ']')
}

type patchWriter struct {
	out  []byte
	path []byte // a JSON Pointer to the node being visited
}

func (w *patchWriter) walk(n *Node) {
	if n.Kind() == Object {
		w.object(n)
	} else {
		w.array(n)
	}
}

// lostParsed reports whether one of the children that n was parsed with has gone.
func (n *Node) lostParsed() bool {
	return n.extra != nil && slices.ContainsFunc(n.extra.parsed, func(old *Node) bool { return old.removed })
}

func (w *patchWriter) object(n *Node) {
	base := len(w.path)
	var replaced map[string]*Node
	if n.lostParsed() {
		replaced = map[string]*Node{}
		for _, old := range n.extra.parsed {
			if !old.removed {
				continue
			}
			replaced[old.key] = old
			if n.Get(old.key) == nil {
				w.enterKey(base, old.key)
				w.write("remove", nil)
			}
		}
	}
	for _, kid := range n.kids {
		if !kid.isNew && !kid.touched {
			continue
		}
		w.enterKey(base, kid.key)
		switch old := replaced[kid.key]; {
		case !kid.isNew:
			w.walk(kid)
		case old == nil:
			w.write("add", kid)
		case !Equal(old.AsParsed(), kid):
			w.write("replace", kid)
		}
	}
	w.path = w.path[:base]
}

func (w *patchWriter) array(n *Node) {
	base := len(w.path)
	if n.lostParsed() {
		if Equal(n.AsParsed(), n) {
			return
		}
		// From the end, so that each index still means what it did when parsed.
		for i, old := range slices.Backward(n.extra.parsed) {
			if old.removed {
				w.enterIndex(base, i)
				w.write("remove", nil)
			}
		}
	}
	// From the start, so that everything before index i is already in place.
	for i, kid := range n.kids {
		switch {
		case kid.isNew:
			w.enterIndex(base, i)
			w.write("add", kid)
		case kid.touched:
			w.enterIndex(base, i)
			w.walk(kid)
		}
	}
	w.path = w.path[:base]
}

func (w *patchWriter) enterKey(base int, key string) {
	w.path = append(w.path[:base], '/')
	for i := range len(key) {
		switch key[i] {
		case '~':
			w.path = append(w.path, "~0"...)
		case '/':
			w.path = append(w.path, "~1"...)
		default:
			w.path = append(w.path, key[i])
		}
	}
}

func (w *patchWriter) enterIndex(base, i int) {
	w.path = strconv.AppendInt(append(w.path[:base], '/'), int64(i), 10)
}

func (w *patchWriter) write(op string, value *Node) {
	w.out = append(append(append(w.out, `,{"op":"`...), op...), `","path":`...)
	w.out = AppendQuoted(w.out, string(w.path))
	if value != nil {
		w.out = value.AppendJSON(append(w.out, `,"value":`...))
	}
	w.out = append(w.out, '}')
}
