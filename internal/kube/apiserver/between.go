package apiserver

import (
	"slices"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
)

// Settle does to a webhook's edits what the API server would before it calls the next webhook. It decodes the
// object, which drops empty fields and respells quantities, and it fills in defaults.
func Settle(of resource.Name, object *jsontree.Node) {
	if CarriesParent(of) {
		of = resource.Parent(of)
	}
	if _, builtin := of.Builtin(); !builtin {
		return
	}
	settle(shape.Of(of), object)
	if slices.ContainsFunc(object.Children(), func(kid *jsontree.Node) bool { return kid.Key() != "metadata" && kid.Edited() }) ||
		of == resource.Namespaces {
		fillDependents(of, object)
	}
}

func settle(s *shape.Shape, value *jsontree.Node) {
	if s == nil || s.Kind == shape.Any || value.Kind() < jsontree.Array {
		return
	}
	for _, kid := range slices.Clone(value.Children()) {
		if !kid.Edited() {
			continue
		}
		inner := s.Elem
		if s.Kind == shape.Struct {
			inner = s.Field(kid.Key())
		}
		settle(inner, kid)
		switch {
		case inner == nil:
		case s.Kind == shape.Struct && Drops(inner, kid):
			kid.Remove()
		case inner.Kind == shape.Quantity && s.Kind != shape.List:
			if quantity, ok := ReadQuantity(kid); ok {
				value.Set(kid.Key(), jsontree.Text(quantity.String()))
			}
		}
	}
	if s.Kind == shape.Struct && !value.OnlyGrew() { // it arrived with its defaults
		fillOwnConstants(s, value)
	}
}
