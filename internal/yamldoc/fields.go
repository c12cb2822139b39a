package yamldoc

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/display"
)

// A Reader takes in one value.
type Reader func(*yaml.Node) error

// Fields says how to read each field that a mapping may have.
type Fields map[string]Reader

// Read reads a mapping, refusing fields that are unknown, repeated or empty.
func (f Fields) Read(node *yaml.Node, required ...string) error {
	err := Map(func(key, value *yaml.Node) error {
		read, ok := f[key.Value]
		if !ok {
			known := slices.Sorted(maps.Keys(f))
			hint := display.Hint(key.Value, known)
			if hint == "" {
				hint = "; the fields here are " + strings.Join(known, ", ")
			}
			return Errorf(key, "unknown field %q%s", key.Value, hint)
		}
		if err := hasValue(key, value); err != nil {
			return err
		}
		return read(value)
	})(node)
	if err != nil {
		return err
	}
	for _, name := range required {
		if Get(node, name) == nil {
			return Errorf(node, "%q is missing", name)
		}
	}
	return nil
}

func hasValue(key, value *yaml.Node) error {
	if IsNull(value) {
		return Errorf(key, "%q has no value", key.Value)
	}
	return nil
}

// Map reads a mapping whose keys the user chooses, refusing repeated ones. For fixed keys, use
// [Fields].
func Map(read func(key, value *yaml.Node) error) Reader {
	return func(node *yaml.Node) error {
		if node.Kind != yaml.MappingNode {
			return Errorf(node, "expected a map, not %s", describe(node))
		}
		lines := map[string]int{}
		for key, value := range Pairs(node) {
			if key.Kind != yaml.ScalarNode {
				return Errorf(key, "a key must be text, not %s", describe(key))
			}
			if line, repeated := lines[key.Value]; repeated {
				return Errorf(key, "%q is given twice; it is also on line %d", key.Value, line)
			}
			lines[key.Value] = key.Line
			if err := read(key, value); err != nil {
				return err
			}
		}
		return nil
	}
}

// List reads a list that is not empty.
func List(read Reader) Reader {
	return func(node *yaml.Node) error {
		if node.Kind != yaml.SequenceNode {
			return Errorf(node, "expected a list, not %s", describe(node))
		}
		if len(node.Content) == 0 {
			return Errorf(node, "the list is empty")
		}
		for _, item := range node.Content {
			if err := read(item); err != nil {
				return err
			}
		}
		return nil
	}
}

// AtMost refuses a list that has more than a number of items.
func AtMost(items int, read Reader) Reader {
	return func(node *yaml.Node) error {
		if node.Kind == yaml.SequenceNode && len(node.Content) > items {
			return Errorf(node, "%w: the list has %d items, and may have at most %d", ErrTooLarge, len(node.Content), items)
		}
		return read(node)
	}
}

// Scalar reads a value as it was written, and puts any error at its line.
func Scalar(read func(text string) error) Reader {
	return func(node *yaml.Node) error {
		if err := CheckTag(node); err != nil {
			return err
		}
		if node.Kind != yaml.ScalarNode || IsNull(node) {
			return Errorf(node, "expected text, not %s", describe(node))
		}
		if err := read(node.Value); err != nil {
			return Errorf(node, "%w", err)
		}
		return nil
	}
}

// CheckTag refuses a value that starts with "!". YAML takes that for a tag and
// drops it, which would reverse a condition.
func CheckTag(node *yaml.Node) error {
	if node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!") {
		return Errorf(node, `a value that starts with "!" must be in quotes`)
	}
	return nil
}

// Text reads a scalar into a string.
func Text(into *string) Reader {
	return Scalar(func(text string) error {
		*into = text
		return nil
	})
}

// Texts reads a list of scalars.
func Texts(into *[]string) Reader {
	return List(Scalar(func(text string) error {
		*into = append(*into, text)
		return nil
	}))
}

// MayBeEmpty lets a reader of a list take an empty one.
func MayBeEmpty(read Reader) Reader {
	return func(node *yaml.Node) error {
		if node.Kind == yaml.SequenceNode && len(node.Content) == 0 {
			return nil
		}
		return read(node)
	}
}

// Time reads a time as RFC 3339 has it, or a date. A date stands for the start of that day in UTC, plus intoDay.
func Time(into *time.Time, intoDay time.Duration) Reader {
	return Scalar(func(text string) (err error) {
		if day, err := time.Parse(time.DateOnly, text); err == nil {
			*into = day.Add(intoDay)
			return nil
		}
		if *into, err = time.Parse(time.RFC3339, text); err != nil {
			return fmt.Errorf("expected a date such as 2027-03-31, or a time such as 2027-03-31T18:00:00Z, not %s", Quote(text))
		}
		return nil
	})
}

// OneOf reads one of a few words, in any case.
func OneOf[T ~string](into *T, words ...T) Reader {
	return func(node *yaml.Node) error {
		var names []string
		for _, word := range words {
			if node.Kind == yaml.ScalarNode && strings.EqualFold(node.Value, string(word)) {
				*into = word
				return nil
			}
			names = append(names, string(word))
		}
		return Errorf(node, "expected %s, not %s", strings.Join(names, " or "), describe(node))
	}
}

// Bool reads true or false, also as YAML 1.1 spells them.
func Bool(into *bool) Reader {
	return func(node *yaml.Node) error {
		if IsNull(node) || node.Decode(into) != nil {
			return Errorf(node, "expected true or false, not %s", describe(node))
		}
		return nil
	}
}

// Keep sets a value aside, to be read later.
func Keep(into **yaml.Node) Reader {
	return func(node *yaml.Node) error {
		*into = node
		return nil
	}
}

// Pairs yields the keys and values of a mapping.
func Pairs(node *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		for i := 0; node != nil && node.Kind == yaml.MappingNode && i+1 < len(node.Content); i += 2 {
			if !yield(node.Content[i], node.Content[i+1]) {
				return
			}
		}
	}
}

// Get returns the value of a mapping's key, or nil.
func Get(node *yaml.Node, name string) *yaml.Node {
	for key, value := range Pairs(node) {
		if key.Value == name {
			return value
		}
	}
	return nil
}

// IsNull reports whether node is null or empty.
func IsNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

func describe(node *yaml.Node) string {
	switch {
	case node.Kind == yaml.MappingNode:
		return "a map"
	case node.Kind == yaml.SequenceNode:
		return "a list"
	case IsNull(node):
		return "nothing"
	default:
		return Quote(node.Value)
	}
}

// Quote quotes the start of text, for an error.
func Quote(text string) string { return fmt.Sprintf("%.60q", text) }

// IsFalse reports whether a node, which may be nil, is what [Bool] reads as false.
func IsFalse(node *yaml.Node) bool {
	var value bool
	return node != nil && Bool(&value)(node) == nil && !value
}
