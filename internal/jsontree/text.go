package jsontree

import (
	"encoding/json"
	"strings"
	"unicode/utf8"
)

// JSON returns the present value as text.
func (n *Node) JSON() string {
	if n == nil {
		return "null"
	}
	if !n.dirty {
		return n.raw
	}
	return string(n.AppendJSON(make([]byte, 0, len(n.raw)*9/8+64)))
}

// AppendJSON appends the present value to buf.
func (n *Node) AppendJSON(buf []byte) []byte { return n.appendJSON(buf, nil) }

// appendJSON tells wrote, if that is set, where the text of each dirty node is.
func (n *Node) appendJSON(buf []byte, wrote func(dirty *Node, start, end int)) []byte {
	if n == nil {
		return append(buf, "null"...)
	}
	if !n.dirty {
		return append(buf, n.raw...)
	}
	start := len(buf)
	buf = append(buf, n.raw[0])
	for i, kid := range n.kids {
		if i > 0 {
			buf = append(buf, ',')
		}
		if n.Kind() == Object {
			buf = append(AppendQuoted(buf, kid.key), ':')
		}
		buf = kid.appendJSON(buf, wrote)
	}
	buf = append(buf, n.raw[len(n.raw)-1])
	if wrote != nil {
		wrote(n, start, len(buf))
	}
	return buf
}

// AppendQuoted appends s to buf as a JSON string.
func AppendQuoted(buf []byte, s string) []byte {
	if skipPlain(s, 0) == len(s) && utf8.ValidString(s) {
		return append(append(append(buf, '"'), s...), '"')
	}
	// A string always marshals. Without the clone, s would escape to the heap even on the fast path
	// above.
	quoted, _ := json.Marshal(strings.Clone(s))
	return append(buf, quoted...)
}

// unquote decodes a checked JSON string.
func unquote(quoted string) string {
	if strings.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	var s string
	_ = json.Unmarshal([]byte(quoted), &s) // the scanner has accepted it
	return s
}
