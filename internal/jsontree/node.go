package jsontree

import (
	"fmt"
	"strconv"
)

// Kind is the type of a JSON value.
type Kind uint8

// The kinds. An absent value counts as Null.
const (
	Null Kind = iota
	Bool
	Number
	String
	Array
	Object
)

func (k Kind) String() string {
	return [...]string{"null", "a boolean", "a number", "text", "a list", "a map"}[k]
}

const (
	// MaxNodes bounds the memory that reading one document can take.
	MaxNodes = 1 << 18
	// NodeSize is about the bytes of one.
	NodeSize = 104
	// Objects with more members than this are searched through a map.
	maxLinearSearch = 48
)

// A Node is one value in a tree.
type Node struct {
	doc    *document
	parent *Node
	key    string // its name in the parent, if that is an object
	raw    string // its text, out of date once dirty
	kids   []*Node
	extra  *extra
	keys   keyFilter
	offset int32 // of its text in the document; meaningless if new

	opened  bool // kids is filled in
	removed bool
	// These two count from the last commit: it or a descendant was edited; it or an ancestor was put there by an edit.
	dirty, added bool
	// These say the same, since the text was parsed.
	touched, isNew bool
}

// extra holds the fields that few nodes need, which keeps Node small.
type extra struct {
	// parsed are the children as they were parsed, and committed as they were at the last commit.
	// Each is nil until the first edit of the children after that.
	parsed, committed []*Node
	// shrunk is set if one of the committed children has gone.
	shrunk bool
	// source is the text as it was parsed, once a commit has replaced that.
	source string
	byKey  map[string]*Node // for large objects
}

// A keyFilter has a bit set for each key that an object has had. Rules mostly ask for keys that are
// absent, and a bit that is not set says so without a search.
type keyFilter uint64

func filterFor(key string) keyFilter {
	if key == "" {
		return 1
	}
	return 1 << ((len(key)*5 + int(key[0]) + int(key[len(key)-1])*3) % 64)
}

func (n *Node) extras() *extra {
	if n.extra == nil {
		n.extra = &extra{}
	}
	return n.extra
}

// Parse checks text and returns its root. The tree refers to text.
func Parse(text string) (*Node, error) {
	return parse(text, &document{spans: make([]span, 0, min(len(text)/minSpan, 64))})
}

func parse(text string, doc *document) (*Node, error) {
	s := scanner{text: text, spans: doc.spans}
	start := skipSpace(text, 0)
	end := s.value(start, 0)
	if end >= 0 && skipSpace(text, end) < len(text) {
		s.fail(skipSpace(text, end), "nothing more")
	}
	if s.err != nil {
		return nil, s.err
	}
	doc.spans = s.spans
	offset := int32(start) //nolint:gosec // documents are far below 2 GiB
	return &Node{doc: doc, raw: text[start:end], offset: offset}, nil
}

// Literal returns the tree of text, which must be valid JSON with no white
// space around it.
func Literal(text string) *Node {
	return &Node{doc: &document{}, raw: text}
}

// Constant is like [Literal], but many goroutines may read the result at once.
// None may edit it.
func Constant(text string) *Node {
	var openAll func(*Node)
	openAll = func(n *Node) {
		for _, kid := range n.Children() {
			openAll(kid)
		}
	}
	root := Literal(text)
	openAll(root)
	return root
}

// ListOf returns an array of some values, each like the text of a [Literal]. It copies none, and must not be edited.
func ListOf(values []string) *Node {
	list := &Node{doc: &document{}, raw: "[]", opened: true, dirty: true, isNew: true}
	for _, value := range values {
		item := list.doc.newNode()
		*item = Node{doc: list.doc, parent: list, raw: value, isNew: true}
		list.kids = append(list.kids, item)
	}
	return list
}

// Text returns a string value.
func Text(s string) *Node { return Literal(string(AppendQuoted(nil, s))) }

// Clone returns an independent tree with n's present value.
func (n *Node) Clone() *Node {
	if n == nil {
		return nil
	}
	return Literal(n.JSON())
}

// Snapshot returns n's present value, which later edits of n leave as it is. It must not be edited
// itself. Unlike a clone, it counts toward the limit of n's document.
func (n *Node) Snapshot() *Node {
	if n == nil {
		return nil
	}
	return &Node{doc: n.doc, raw: n.JSON(), offset: n.offset, isNew: n.isNew || n.touched}
}

// Err reports whether n's document was too large to read. If so, some values
// appeared empty, and whatever was concluded from them is wrong.
func (n *Node) Err() error {
	if n != nil && n.doc.nodes > MaxNodes {
		return fmt.Errorf("the rules read more than %d values of the object", MaxNodes)
	}
	return nil
}

// Kind returns the type of the value.
func (n *Node) Kind() Kind {
	if n == nil {
		return Null
	}
	switch n.raw[0] {
	case '{':
		return Object
	case '[':
		return Array
	case '"':
		return String
	case 't', 'f':
		return Bool
	case 'n':
		return Null
	default:
		return Number
	}
}

// Exists reports whether there is a value other than null.
func (n *Node) Exists() bool { return n.Kind() != Null }

// Key returns n's name in the object that holds it.
func (n *Node) Key() string {
	if n == nil {
		return ""
	}
	return n.key
}

// Parent returns the object or array that holds n.
func (n *Node) Parent() *Node {
	if n == nil {
		return nil
	}
	return n.parent
}

// Added reports whether an edit since the last commit put n in the tree.
func (n *Node) Added() bool { return n != nil && n.added }

// Edited reports whether n is added, or an edit since the last commit has changed something in it.
func (n *Node) Edited() bool { return n != nil && (n.added || n.dirty) }

// Str returns the value of a string, or "" for any other kind.
func (n *Node) Str() string {
	if n.Kind() != String {
		return ""
	}
	return unquote(n.raw)
}

// True reports whether the value is true.
func (n *Node) True() bool { return n != nil && n.raw == "true" }

// False reports whether the value is false, as opposed to true or absent.
func (n *Node) False() bool { return n != nil && n.raw == "false" }

// Int returns the value of a whole number.
func (n *Node) Int() (int64, bool) {
	if n.Kind() != Number {
		return 0, false
	}
	i, err := strconv.ParseInt(n.raw, 10, 64)
	return i, err == nil
}

// Children returns the members of an object or the items of an array. The
// slice is valid until the next edit of n, and must not be changed.
func (n *Node) Children() []*Node {
	if n == nil {
		return nil
	}
	if !n.opened {
		n.open()
	}
	return n.kids
}

// Items returns the items of an array, and nothing for any other kind.
func (n *Node) Items() []*Node {
	if n.Kind() != Array {
		return nil
	}
	return n.Children()
}

// Get returns an object's member. Of duplicates it takes the last, as the API
// server does.
func (n *Node) Get(key string) *Node {
	if n.Kind() != Object {
		return nil
	}
	kids := n.Children()
	if n.keys&filterFor(key) == 0 {
		return nil
	}
	if n.extra != nil && n.extra.byKey != nil {
		return n.extra.byKey[key]
	}
	for i := len(kids) - 1; i >= 0; i-- {
		if kids[i].key == key {
			return kids[i]
		}
	}
	return nil
}

// At follows a path of keys.
func (n *Node) At(path ...string) *Node {
	for _, key := range path {
		n = n.Get(key)
	}
	return n
}

// Toward is like At, but stops at a value that is no object.
func (n *Node) Toward(path []string) *Node {
	for ; len(path) > 0 && n.Kind() == Object; path = path[1:] {
		n = n.Get(path[0])
	}
	return n
}

// Find returns the first item of an array whose member key is the string value.
func (n *Node) Find(key, value string) *Node {
	for _, item := range n.Items() {
		if member := item.Get(key); member.Kind() == String && member.Str() == value {
			return item
		}
	}
	return nil
}

// open splits an object or array into its children.
func (n *Node) open() {
	n.opened = true
	kind := n.Kind()
	if kind != Object && kind != Array {
		return
	}
	var spans []span
	base := int(n.offset)
	if !n.isNew && len(n.raw) >= minSpan {
		spans = spansFrom(n.doc.spans, base+1)
	}
	var buffer [24]*Node
	kids, text := buffer[:0], n.raw
	for i := skipSpace(text, 1); i < len(text)-1 && n.doc.nodes <= MaxNodes; {
		kid := n.doc.newNode()
		kid.doc = n.doc
		kid.parent = n
		kid.added, kid.isNew = n.added, n.isNew
		if kind == Object {
			end := skipString(text, i)
			kid.key = unquote(text[i:end])
			n.keys |= filterFor(kid.key)
			i = skipSpace(text, skipSpace(text, end)+1)
		}
		var end int
		if len(spans) > 0 && spans[0].start == base+i {
			end = spans[0].end - base
			spans = spansFrom(spans, base+end)
		} else {
			end = skipValue(text, i)
		}
		kid.raw = text[i:end]
		kid.offset = int32(base + i) //nolint:gosec // documents are far below 2 GiB
		kids = append(kids, kid)
		i = skipSpace(text, skipSpace(text, end)+1)
	}
	n.kids = n.doc.keep(kids)
	n.indexKeys()
}

// indexKeys builds the map of an object that has become large.
func (n *Node) indexKeys() {
	if len(n.kids) <= maxLinearSearch || n.Kind() != Object || n.extras().byKey != nil {
		return
	}
	n.extra.byKey = make(map[string]*Node, len(n.kids))
	for _, kid := range n.kids {
		n.extra.byKey[kid.key] = kid
	}
}
