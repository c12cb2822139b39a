package yamldoc

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

const maxDepth = 200

// An expander replaces aliases by what they name. It copies nothing, but whoever reads the result
// walks each use of an anchor, so each counts against what is left of nodes and bytes.
type expander struct {
	nodes, bytes int
	bareTags     map[position]bool
}

func newExpander(text []byte, limits Limits) *expander {
	return &expander{
		// A field is two nodes, and a merged one is counted twice.
		nodes: min(100_000+len(text), 4*limits.Values),
		// An escape such as \L is shorter than what it stands for.
		bytes:    2*len(text) + aliasBytes,
		bareTags: findBareTags(text),
	}
}

type position struct{ line, column int }

// findBareTags returns the position of each "!" that is followed by white space. The parser takes one
// at the start of a value for an empty tag and drops it without trace, which would turn the condition
// "! x" into "x". Knowing the positions lets [CheckTag] refuse it.
func findBareTags(text []byte) map[position]bool {
	found := map[position]bool{}
	at := position{line: 1, column: 1}
	for i, r := range string(text) {
		if r == '!' && i+1 < len(text) && (text[i+1] == ' ' || text[i+1] == '\t') {
			found[at] = true
		}
		at.column++
		if r == '\n' {
			at = position{at.line + 1, 1}
		}
	}
	return found
}

// expand works in place, and returns what is to stand where node stood.
func (e *expander) expand(node *yaml.Node, depth int) (*yaml.Node, error) {
	e.nodes--
	e.bytes -= len(node.Value)
	if e.nodes < 0 || e.bytes < 0 || depth > maxDepth {
		return nil, Errorf(node, "%w: the document is nested too deeply, or its aliases expand too far", ErrTooLarge)
	}
	if node.Kind == yaml.AliasNode {
		named, err := e.expand(node.Alias, depth+1)
		if err != nil {
			return nil, err
		}
		return new(*named), nil // readers tell siblings apart by their address
	}
	if node.Kind == yaml.ScalarNode && e.bareTags[position{node.Line, node.Column}] {
		node.Style |= yaml.TaggedStyle
		node.Tag = "!"
	}
	for i, child := range node.Content {
		expanded, err := e.expand(child, depth+1)
		if err != nil {
			return nil, err
		}
		node.Content[i] = expanded
	}
	if node.Kind == yaml.MappingNode && slices.ContainsFunc(node.Content, isMergeKey) {
		return node, e.mergeKeys(node)
	}
	return node, nil
}

func isMergeKey(node *yaml.Node) bool { return node.ShortTag() == "!!merge" }

// mergeKeys replaces each "<<" of a mapping by the pairs that it brings.
func (e *expander) mergeKeys(mapping *yaml.Node) error {
	var pairs, sources []*yaml.Node
	present := map[string]bool{}
	for key, value := range Pairs(mapping) {
		switch {
		case !isMergeKey(key):
			pairs = append(pairs, key, value)
			present[key.Value] = true
		case value.Kind == yaml.SequenceNode:
			sources = append(sources, value.Content...)
		default:
			sources = append(sources, value)
		}
	}
	for _, source := range sources {
		if source.Kind != yaml.MappingNode {
			return Errorf(source, "<< takes a map, or a list of maps")
		}
		e.nodes -= len(source.Content) / 2
		for key, value := range Pairs(source) {
			if !present[key.Value] {
				pairs = append(pairs, key, value)
				present[key.Value] = true
			}
		}
	}
	if e.nodes < 0 {
		return Errorf(mapping, "%w: the document's merge keys (<<) expand too far", ErrTooLarge)
	}
	mapping.Content = pairs
	return nil
}
