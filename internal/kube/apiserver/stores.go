package apiserver

import (
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/shape"
)

// Stores reports whether the API server would store wanted as stored. That is so if the two are equal
// apart from the defaults that it adds and the empty fields that it drops. Writing wanted would then
// change nothing.
func Stores(s *shape.Shape, stored, wanted *jsontree.Node) bool {
	switch {
	case !stored.Exists():
		return Drops(s, wanted) || isDefault(s, wanted)
	case !wanted.Exists():
		return Drops(s, stored) || isDefault(s, stored) || defaultOf(s) == varies ||
			s.ID == "Subject.apiGroup" // it follows from the kind
	case jsontree.Equal(stored, wanted):
		return true
	case s.Kind == shape.Quantity:
		a, okA := ReadQuantity(stored)
		b, okB := ReadQuantity(wanted)
		return okA && okB && a.Equal(b)
	case stored.Kind() != wanted.Kind():
		return false
	case s.Kind == shape.List:
		return slices.EqualFunc(stored.Items(), wanted.Items(), func(a, b *jsontree.Node) bool { return Stores(s.Elem, a, b) })
	case (s.Kind == shape.Struct || s.Kind == shape.Map) && stored.Kind() == jsontree.Object:
		differs := func(member *jsontree.Node) bool {
			key := member.Key()
			return s.Field(key) == nil || !Stores(s.Field(key), stored.Get(key), wanted.Get(key))
		}
		return !slices.ContainsFunc(stored.Children(), differs) && !slices.ContainsFunc(wanted.Children(), differs)
	default:
		return false
	}
}

func isDefault(s *shape.Shape, value *jsontree.Node) bool {
	constant := constantDefault(s)
	return constant != "" && jsontree.Equal(value, jsontree.Literal(constant))
}

// Drops reports whether the API server treats a field's value as absent.
func Drops(s *shape.Shape, value *jsontree.Node) bool {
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

// SameItem reports whether two items of a list have the same key.
func SameItem(list *shape.Shape, stored, wanted *jsontree.Node) bool {
	item := list.Item()
	if list.ByValue {
		return Stores(item, stored, wanted)
	}
	for _, key := range list.Keys {
		if key == "mountPath" {
			return path.Clean(stored.Get(key).Str()) == path.Clean(wanted.Get(key).Str())
		}
		if !Stores(item.Field(key), stored.Get(key), wanted.Get(key)) {
			return false
		}
	}
	return true
}

// KeyOf returns text that is equal for two items of a list that have the same key.
func KeyOf(list *shape.Shape, item *jsontree.Node) string {
	if list.ByValue {
		var value any
		_ = json.Unmarshal([]byte(item.JSON()), &value) // it is a tree's text
		sorted, _ := json.Marshal(value)
		return string(sorted)
	}
	var key strings.Builder
	for _, name := range list.Keys {
		switch value, field := item.Get(name), list.Item().Field(name); {
		case name == "mountPath":
			key.WriteString(path.Clean(value.Str()))
		case !Stores(field, value, nil):
			key.WriteString(cmp.Or(value.Str(), value.JSON()))
		}
		key.WriteByte(0)
	}
	return key.String()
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

// SendsEmpty reports whether a field may be left out, and yet reaches a webhook, as "".
func SendsEmpty(s *shape.Shape) bool { return s.ID == "StatefulSetSpec.serviceName" }
