package shape

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"

	"graft.sh/graft/internal/jsontree"
)

// Stores reports whether writing wanted would leave the API server with stored:
// they are equal but for the defaults it adds and the empty fields it drops.
func (s *Shape) Stores(stored, wanted *jsontree.Node) bool {
	switch {
	case !stored.Exists():
		return s.Drops(wanted) || s.isDefault(wanted)
	case !wanted.Exists():
		return s.Drops(stored) || s.isDefault(stored) || (s.Filled && s.Default == varies)
	case jsontree.Equal(stored, wanted):
		return true
	case s.Kind == Quantity:
		a, okA := ReadQuantity(stored)
		b, okB := ReadQuantity(wanted)
		return okA && okB && a.Equal(b)
	case stored.Kind() != wanted.Kind():
		return false
	case s.Kind == List:
		return slices.EqualFunc(stored.Items(), wanted.Items(), s.Elem.Stores)
	case (s.Kind == Struct || s.Kind == Map) && stored.Kind() == jsontree.Object:
		differs := func(member *jsontree.Node) bool {
			key := member.Key()
			return s.Field(key) == nil || !s.Field(key).Stores(stored.Get(key), wanted.Get(key))
		}
		return !slices.ContainsFunc(stored.Children(), differs) && !slices.ContainsFunc(wanted.Children(), differs)
	default:
		return false
	}
}

func (s *Shape) isDefault(value *jsontree.Node) bool {
	return s.Default != varies && value.JSON() == s.Default
}

// Drops reports whether the API server treats value as absent.
func (s *Shape) Drops(value *jsontree.Node) bool {
	if !value.Exists() {
		return true
	}
	if !s.OmitsZero {
		return false
	}
	if value.Kind() >= jsontree.Array {
		return len(value.Children()) == 0
	}
	text := value.JSON()
	return text == `""` || text == "0" || text == "false"
}

// SameItem reports whether two items of the list s have the same key.
func (s *Shape) SameItem(stored, wanted *jsontree.Node) bool {
	item := s.Item()
	if s.ByValue {
		return item.Stores(stored, wanted)
	}
	for _, key := range s.Keys {
		if !item.Field(key).Stores(stored.Get(key), wanted.Get(key)) {
			return false
		}
	}
	return true
}

// ReadQuantity reads a quantity that is written as text or as a number.
func ReadQuantity(value *jsontree.Node) (resource.Quantity, bool) {
	text := value.Str()
	if value.Kind() == jsontree.Number {
		text = value.JSON()
	}
	quantity, err := resource.ParseQuantity(text)
	return quantity, err == nil
}

// FillDefaults adds to value the constant defaults that the API server would.
func (s *Shape) FillDefaults(value *jsontree.Node) {
	switch {
	case s.Kind == List:
		for _, item := range value.Items() {
			s.Elem.FillDefaults(item)
		}
	case s.Kind == Struct && value.Kind() == jsontree.Object:
		for _, name := range s.FieldNames() {
			if field := s.fields[name]; field.Default != varies && field.Drops(value.Get(name)) {
				value.Set(name, jsontree.Literal(field.Default))
			} else {
				field.FillDefaults(value.Get(name))
			}
		}
	}
}
