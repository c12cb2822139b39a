// Package shape knows how Kubernetes objects are built: which fields exist, of
// what type, and how lists are keyed.
package shape

import (
	"maps"
	"slices"
	"strings"
)

// Kind is the type of a field.
type Kind uint8

// The kinds. Any is for a value of unknown type, such as the spec of a custom resource.
const (
	Any Kind = iota
	Struct
	Map
	List
	String
	Bool
	Int
	Quantity
	IntOrString
)

func (k Kind) String() string {
	return [...]string{
		"anything", "a map", "a map", "a list", "text", "true or false", "a whole number", "a quantity", "a number or a name",
	}[k]
}

// A Shape describes one field. Shapes are shared and never changed.
type Shape struct {
	Kind Kind
	// Type is the Go type of a Struct, such as "Container".
	Type string
	// Elem describes the items of a List and the values of a Map.
	Elem *Shape
	// Keys are the fields that identify an item of a List. ByValue is set instead if an item is
	// identified by its whole value. A List with neither is never merged, only replaced.
	Keys    []string
	ByValue bool
	// Whole marks a Struct whose fields make sense only together, so that it is replaced and never
	// merged.
	Whole bool
	// OneOf lists the fields of a Struct that exclude each other.
	OneOf []string
	// OmitsZero is set if the API server drops the field when it is empty.
	OmitsZero bool
	// Pointer is set if the API server tells an empty value from an absent one.
	Pointer bool
	// ID names a field of a Struct as Type.field, such as "JobSpec.suspend". PlacedID
	// goes one level further out, such as "Job.spec.suspend".
	ID, PlacedID string

	// Words, if set, are the values that a String may have. Format is another rule for them.
	Words  []string
	Format Format

	fields map[string]*Shape
	// names are those of the fields, sorted, unless some were added later.
	names []string
	// custom is set inside a custom resource.
	custom   *customParts
	checkKey func(string) []string
}

// customParts describe the parts of a custom resource. One that is named like a spec may be a Pod's.
type customParts struct{ spec, other *Shape }

// Unknown describes a value of which nothing is known.
var Unknown = &Shape{}

// Field describes a member, or returns nil if there can be no such member.
func (s *Shape) Field(name string) *Shape {
	switch s.Kind {
	case Map:
		return s.Elem
	case Any:
		if field := s.fields[name]; field != nil {
			return field
		}
		if keys, ok := customListKeys[name]; ok {
			return &Shape{Keys: keys}
		}
		if s.custom != nil && (name == "spec" || strings.HasSuffix(name, "Spec")) {
			return s.custom.spec
		}
		if s.custom != nil {
			return s.custom.other
		}
		return Unknown
	default:
		return s.fields[name]
	}
}

// Item describes the items of a list, or returns nil if s cannot be a list.
func (s *Shape) Item() *Shape {
	switch s.Kind {
	case List:
		return s.Elem
	case Any:
		if s.Elem != nil {
			return s.Elem
		}
		if s.custom != nil {
			return s.custom.other
		}
		return Unknown
	default:
		return nil
	}
}

// FieldNames returns the names of a Struct's fields, sorted.
func (s *Shape) FieldNames() []string {
	if len(s.names) == len(s.fields) {
		return slices.Clone(s.names)
	}
	return slices.Sorted(maps.Keys(s.fields))
}

// CheckPath returns an error for the first key of a path that cannot exist. It stops checking at a
// list or a map.
func (s *Shape) CheckPath(path []string) error {
	if len(path) == 0 || s.Kind == List || s.Kind == Map {
		return nil
	}
	field, err := s.Member(path[0])
	if err != nil {
		return err
	}
	return field.CheckPath(path[1:])
}

// UpToList returns a path as far as it leads through maps, or what may be maps.
func (s *Shape) UpToList(path []string) []string {
	for i, key := range path {
		if s = s.Field(key); s == nil || (s.Kind != Any && s.Kind != Struct && s.Kind != Map) {
			return path[:i+1]
		}
	}
	return path
}
