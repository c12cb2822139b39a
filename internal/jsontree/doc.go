// Package jsontree reads and edits a JSON document without decoding it.
//
// [Parse] checks the text in one scan and notes where its large values end. An
// object or array is split into children only when something reads it, and a
// value nobody edits stays the text it arrived as, so unknown fields and large
// numbers are never disturbed. [Node.Patch] gives the edits as a JSON Patch.
//
// A nil *Node is an absent value, and every reading method accepts it, so a
// chain of Gets needs no checks. Reading splits nodes in place: a tree belongs
// to one goroutine unless it was made by [Constant].
package jsontree
