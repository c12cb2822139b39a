package yamldoc

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math"
	"strconv"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/jsontree"
)

// parseJSON reads the JSON that YAML does not take: several values in a row, as
// jq prints them, and escaped surrogate pairs. It reports false for other text.
func parseJSON(text []byte) (documents []*yaml.Node, ok bool) {
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		var raw json.RawMessage
		if err := decoder.Decode(&raw); err != nil {
			return documents, errors.Is(err, io.EOF)
		}
		value, err := jsontree.Parse(string(raw))
		if err != nil {
			return nil, false
		}
		line := 1 + bytes.Count(text[:int(decoder.InputOffset())-len(raw)], []byte("\n"))
		documents = append(documents, fromJSON(value, line))
		if value.Err() != nil {
			return nil, false
		}
	}
}

func fromJSON(value *jsontree.Node, line int) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: line}
	switch value.Kind() {
	case jsontree.String:
		node.Value, node.Style = value.Str(), yaml.DoubleQuotedStyle
	case jsontree.Array:
		node.Kind = yaml.SequenceNode
	case jsontree.Object:
		node.Kind = yaml.MappingNode
	default:
		node.Value = value.JSON()
	}
	for _, kid := range value.Children() {
		if node.Kind == yaml.MappingNode {
			node.Content = append(node.Content, fromJSON(jsontree.Text(kid.Key()), line))
		}
		node.Content = append(node.Content, fromJSON(kid, line))
	}
	return node
}

// ScalarJSON returns a scalar's JSON type and its text. The text of a string is its plain value, with
// no quotes. With wantBool, YAML 1.1's unquoted yes and no are booleans too.
func ScalarJSON(node *yaml.Node, wantBool bool) (jsontree.Kind, string) {
	var (
		b bool
		i int64
		f float64
	)
	switch tag := node.ShortTag(); {
	case tag == "!!null":
		return jsontree.Null, "null"
	case (tag == "!!bool" || (wantBool && node.Style == 0)) && node.Decode(&b) == nil:
		return jsontree.Bool, strconv.FormatBool(b)
	case tag == "!!int" && node.Decode(&i) == nil:
		return jsontree.Number, strconv.FormatInt(i, 10)
	case (tag == "!!int" || tag == "!!float") && json.Valid([]byte(node.Value)):
		return jsontree.Number, node.Value
	case tag == "!!float" && node.Decode(&f) == nil && !math.IsInf(f, 0) && !math.IsNaN(f):
		return jsontree.Number, strconv.FormatFloat(f, 'f', -1, 64)
	default:
		return jsontree.String, node.Value
	}
}

// JSON returns a value from [Parse] as JSON. Of a repeated key, readers of JSON take the last.
func JSON(node *yaml.Node) string { return string(appendJSON(nil, node)) }

func appendJSON(buf []byte, node *yaml.Node) []byte {
	if node.Kind == yaml.ScalarNode {
		kind, text := ScalarJSON(node, false)
		if kind == jsontree.String {
			return jsontree.AppendQuoted(buf, text)
		}
		return append(buf, text...)
	}
	brackets := "[]"
	if node.Kind == yaml.MappingNode {
		brackets = "{}"
	}
	buf = append(buf, brackets[0])
	for i, child := range node.Content {
		isKey := node.Kind == yaml.MappingNode && i%2 == 0
		if i > 0 && (isKey || node.Kind == yaml.SequenceNode) {
			buf = append(buf, ',')
		}
		if isKey {
			buf = append(jsontree.AppendQuoted(buf, child.Value), ':')
		} else {
			buf = appendJSON(buf, child)
		}
	}
	return append(buf, brackets[1])
}
