package apiserver

import (
	"cmp"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
)

// Carry gives an object the body of its stored version, with only the changes that lead from one body to the one that it has.
func Carry(of resource.Name, object, stored, from *jsontree.Node) {
	for _, key := range keysOf(object, stored) {
		if key != "metadata" {
			put(object, key, carried(cmp.Or(shape.Of(of).Field(key), shape.Unknown), stored.Get(key), from.Get(key), object.Get(key)))
		}
	}
}

// carried returns a stored value, changed as from was changed into to.
func carried(s *shape.Shape, stored, from, to *jsontree.Node) *jsontree.Node {
	isList := to.Kind() == jsontree.Array
	switch {
	case jsontree.Equal(from, to), !stored.Exists() && to.Kind() == jsontree.Object && jsontree.Includes(from, to):
		return stored
	case jsontree.Equal(from, stored), from.Kind() != to.Kind(), s.Whole, !stored.Exists() && !isList && s.Kind != shape.Map:
		return to
	case isList && (s.Keys != nil || s.ByValue):
		return carriedList(s, stored, from, to)
	case to.Kind() != jsontree.Object:
		return to
	}
	object := jsontree.Literal("{}")
	for _, key := range keysOf(to, stored) {
		put(object, key, carried(cmp.Or(s.Field(key), shape.Unknown), stored.Get(key), from.Get(key), to.Get(key)))
	}
	return object
}

func carriedList(s *shape.Shape, stored, from, to *jsontree.Node) *jsontree.Node {
	list := jsontree.Literal("[]")
	add := func(item *jsontree.Node) {
		if item.Exists() {
			list.Insert(len(list.Items()), item)
		}
	}
	storedItems, fromItems, toItems := counterparts(s, stored), counterparts(s, from), counterparts(s, to)
	for _, item := range to.Items() {
		add(carried(s.Item(), storedItems(item), fromItems(item), item))
	}
	for _, item := range stored.Items() {
		if toItems(item) == nil && fromItems(item) == nil {
			add(item)
		}
	}
	return list
}

// counterparts returns a function that finds, in a list, the item with the key of another list's item. Where a key
// repeats, as in env, the second goes with the second.
func counterparts(s *shape.Shape, list *jsontree.Node) func(item *jsontree.Node) *jsontree.Node {
	byKey, turns := map[string][]*jsontree.Node{}, map[*jsontree.Node]int{}
	for _, item := range list.Items() {
		byKey[KeyOf(s, item)] = append(byKey[KeyOf(s, item)], item)
	}
	return func(item *jsontree.Node) *jsontree.Node {
		if _, counted := turns[item]; !counted {
			seen := map[string]int{}
			for _, other := range item.Parent().Items() {
				turns[other] = seen[KeyOf(s, other)]
				seen[KeyOf(s, other)]++
			}
		}
		if same := byKey[KeyOf(s, item)]; turns[item] < len(same) {
			return same[turns[item]]
		}
		return nil
	}
}
