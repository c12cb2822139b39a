package shape

import "maps"

// Items is the step of a path that stands for every item of a list.
const Items = ""

// IsOpen reports whether a pod template could lie at a path: nothing else is known of what lies along it.
func (s *Shape) IsOpen(path []string) bool {
	switch {
	case s.Kind != Any:
		return len(path) == 0 && s == PodTemplate()
	case len(path) == 0:
		return true
	case path[0] == Items:
		return s.Item().IsOpen(path[1:])
	default:
		return s.Field(path[0]).IsOpen(path[1:])
	}
}

// With returns a copy of s that has another shape at a path.
func (s *Shape) With(path []string, inner *Shape) *Shape {
	if len(path) == 0 {
		return inner
	}
	extended := *s
	if path[0] == Items {
		extended.Elem = s.Item().With(path[1:], inner)
		return &extended
	}
	extended.fields = map[string]*Shape{}
	maps.Copy(extended.fields, s.fields)
	extended.fields[path[0]] = s.Field(path[0]).With(path[1:], inner)
	return &extended
}

// Metadata describes the metadata of any object.
func Metadata() *Shape { return Plain().Field("metadata") }

// WithMetadata returns a copy of s with a field for an object's metadata. If s has no fields, that is its only one.
func (s *Shape) WithMetadata() *Shape {
	if s.Kind != Struct {
		s = &Shape{Kind: Struct, Type: s.Kind.String()}
	}
	return s.With([]string{"metadata"}, Metadata())
}
