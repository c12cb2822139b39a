package jsontree

import (
	"slices"
	"strconv"
)

// Patch returns the JSON Patch (RFC 6902) that turns n as parsed into n as it
// is now, or nil if the two are equal. Paths start at n.
func (n *Node) Patch() []byte {
	if n == nil || !n.dirty {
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

func (w *patchWriter) object(n *Node) {
	base := len(w.path)
	var replaced map[string]*Node
	if n.extra != nil && len(n.extra.removed) > 0 {
		replaced = make(map[string]*Node, len(n.extra.removed))
		for _, old := range n.extra.removed {
			replaced[old.key] = old
			if n.Get(old.key) == nil {
				w.enterKey(base, old.key)
				w.write("remove", nil)
			}
		}
	}
	for _, kid := range n.kids {
		if !kid.added && !kid.dirty {
			continue
		}
		w.enterKey(base, kid.key)
		switch old := replaced[kid.key]; {
		case !kid.added:
			w.walk(kid)
		case old == nil:
			w.write("add", kid)
		case !Equal(Literal(old.raw), kid):
			w.write("replace", kid)
		}
	}
	w.path = w.path[:base]
}

func (w *patchWriter) array(n *Node) {
	base := len(w.path)
	if n.extra != nil && len(n.extra.removed) > 0 {
		if Equal(Literal(n.raw), n) {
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
		case kid.added:
			w.enterIndex(base, i)
			w.write("add", kid)
		case kid.dirty:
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
