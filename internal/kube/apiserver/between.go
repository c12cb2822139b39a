package apiserver

import (
	"slices"
	"strings"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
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
	if slices.ContainsFunc(object.Children(), func(kid *jsontree.Node) bool { return kid.Key() != "metadata" && jsontree.Edited(kid) }) ||
		of == resource.Namespaces {
		fillDependents(of, object)
	}
}

func settle(s *shape.Shape, value *jsontree.Node) {
	if s == nil || s.Kind == shape.Any || value.Kind() < jsontree.Array {
		return
	}
	for _, kid := range slices.Clone(value.Children()) {
		if !jsontree.Edited(kid) {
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
	if s.Kind == shape.Struct && !jsontree.OnlyGrew(value) { // it arrived with its defaults
		fillOwnConstants(s, value)
	}
}

// WillReinvoke reports whether the API server is sure to call every webhook again for an object that one has
// changed. It does if its own plugins then change it too, as by mounting the token in a new container.
func WillReinvoke(of resource.Name, operation Operation, object *jsontree.Node) bool {
	spec := object.Get("spec")
	if of != resource.Pods || operation != Create || spec.Get("automountServiceAccountToken").False() {
		return false
	}
	hasToken := slices.ContainsFunc(spec.Get("volumes").Items(), func(volume *jsontree.Node) bool {
		return strings.HasPrefix(volume.Get("name").Str(), tokenVolumePrefix)
	})
	lacksMount := func(container *jsontree.Node) bool {
		return container.Get("volumeMounts").Find("mountPath", "/var/run/secrets/kubernetes.io/serviceaccount") == nil
	}
	return hasToken && slices.ContainsFunc(pod.Containers(spec), lacksMount)
}
