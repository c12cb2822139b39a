package yamldoc

import (
	"regexp"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// Format writes a document from [Parse] as a file of its own, which reads as the same values.
// It is for machines: it has no comments, and each collection is on one line.
func Format(document *yaml.Node) []byte { return appendNode(nil, document) }

// appendNode does not use the library's encoder, which takes a kilobyte for each node, and changes
// the white space of some block scalars.
func appendNode(buf []byte, node *yaml.Node) []byte {
	if node.Kind == yaml.ScalarNode {
		return appendScalar(buf, node)
	}
	brackets := "[]"
	if node.Kind == yaml.MappingNode {
		brackets = "{}"
	}
	buf = append(buf, brackets[0])
	for i, child := range node.Content {
		isKey := node.Kind == yaml.MappingNode && i%2 == 0
		switch {
		case node.Kind == yaml.MappingNode && !isKey:
			buf = append(buf, ": "...)
		case i > 0:
			buf = append(buf, ',')
		}
		if isKey && len(child.Value) > longKey {
			buf = append(buf, "? "...)
		}
		buf = appendNode(buf, child)
	}
	return append(buf, brackets[1])
}

// longKey is the length from which a key, with its escapes, may be too long for YAML without a "?".
const longKey = 100

func appendScalar(buf []byte, node *yaml.Node) []byte {
	if node.Style&yaml.TaggedStyle != 0 {
		buf = append(append(buf, node.Tag...), ' ')
	}
	// What has no quotes may be a number, a time or a boolean, and those are all spelled with few marks.
	if node.Style == 0 && isWord(node.Value) {
		return append(buf, node.Value...)
	}
	if node.Style == 0 && IsNull(node) {
		return append(buf, "null"...)
	}
	return strconv.AppendQuote(buf, node.Value) // YAML has all of Go's escapes
}

var isWord = regexp.MustCompile(`^[-+.]*\w([-+.:]*\w)*\.?$`).MatchString
