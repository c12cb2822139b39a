package apiserver

import (
	"cmp"
	"slices"
	"strings"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
)

// A Hold keeps a webhook from moving the fields that an UPDATE cannot change.
//
// It does let an edit restore one. A manifest that is applied again lacks what the rules
// added the first time, and the API server would refuse it unless they add that again.
type Hold struct {
	object, submitted, stored *jsontree.Node
	shape                     *shape.Shape
	paths                     [][]string
	// free are the top fields in which everything but paths may change.
	free Changeable
	// Restores is set if the request would move a fixed field. The rules should then run on
	// all of the object, whatever its Leeway.
	Restores bool
}

// Hold returns nil if the write has no fixed field. Call it before the object is edited.
func (w Write) Hold(leeway *Leeway) *Hold {
	if w.Operation != Update || (w.Resource == resource.Pods && w.IsMirrorPod()) {
		return nil
	}
	paths := fixedPaths()[w.Resource]
	if (w.Resource == resource.ConfigMaps || w.Resource == resource.Secrets) && w.OldObject.Get("immutable").True() {
		paths = append(slices.Clip(paths), []string{"data"}, []string{"binaryData"}, []string{"immutable"})
	}
	restores := slices.ContainsFunc(paths, func(path []string) bool {
		return !jsontree.Equal(w.Object.At(path...), w.OldObject.At(path...))
	})
	if paths == nil || (!restores && leeway.Fields != nil) {
		return nil // in the second case the leeway keeps rules from them
	}
	return &Hold{w.Object, w.Object.Clone(), w.OldObject, shape.Of(w.Resource), paths, leeway.Fields, restores}
}

// Undo takes back the edits so far that may not stay, and reports whether there were any.
func (h *Hold) Undo() bool {
	edits := h.object.Edits()
	h.undoIn(h.shape, nil)
	undid := h.object.Edits() != edits
	// Keys that the user wrote are between the user and the server. Those that a rule wrote have no manager.
	if !strings.Contains(h.stored.At("metadata", "managedFields").JSON(), "atchLabelKeys") {
		for _, field := range []string{"affinity", "topologySpreadConstraints"} {
			restoreSelectors(h.object.At("spec", field), h.stored.At("spec", field))
		}
	}
	return undid
}

// restoreSelectors puts back what the server made of matchLabelKeys as the Pod was created. An apply replaces a selector whole.
func restoreSelectors(present, stored *jsontree.Node) {
	hasKeys := stored.Get("matchLabelKeys").Exists() || stored.Get("mismatchLabelKeys").Exists()
	selector, was := present.Get("labelSelector"), stored.Get("labelSelector")
	if hasKeys && selector.Exists() && jsontree.Includes(was, selector) {
		present.Set("labelSelector", was)
		return
	}
	for i, kid := range present.Children() {
		if present.Kind() == jsontree.Object {
			restoreSelectors(kid, stored.Get(kid.Key()))
		} else if i < len(stored.Items()) {
			restoreSelectors(kid, stored.Items()[i])
		}
	}
}

func (h *Hold) undoIn(s *shape.Shape, at []string) {
	holder, submitted := h.object.At(at...), h.submitted.At(at...)
	for _, key := range keysOf(holder, submitted) {
		path := append(slices.Clip(at), key)
		switch field := cmp.Or(s.Field(key), shape.Unknown); {
		case slices.ContainsFunc(h.paths, func(fixed []string) bool { return slices.Equal(fixed, path) }):
			put(holder, key, held(field, holder.Get(key), submitted.Get(key), h.stored.At(path...)))
		case key == "spec" && at == nil && holder.Get(key).Kind() == jsontree.Object:
			h.undoIn(field, path)
		case !h.free.Has(path[0]):
			put(holder, key, submitted.Get(key))
		}
	}
}

// held returns what a fixed value is to be, given what the rules made of the submitted one.
func held(s *shape.Shape, result, submitted, stored *jsontree.Node) *jsontree.Node {
	switch {
	case jsontree.Equal(result, submitted), jsontree.Equal(submitted, stored):
		return submitted
	case !submitted.Exists():
		return stored // a rule wrote it before, perhaps with another value
	case !result.Exists() && isRefilled(s, stored):
		return stored // a rule removed it before, and the server filled in its default
	case !result.Exists() && stored.Kind() == jsontree.Object && jsontree.Includes(submitted, stored):
		return stored // the same, with members that the server generated, such as a Job's labels
	case !result.Exists():
		return submitted
	case result.Kind() != submitted.Kind():
		return result
	case result.Kind() == jsontree.Object:
		object := jsontree.Literal("{}")
		for _, key := range keysOf(result, submitted) {
			put(object, key, held(cmp.Or(s.Field(key), shape.Unknown), result.Get(key), submitted.Get(key), stored.Get(key)))
		}
		return object
	case result.Kind() == jsontree.Array && s.Kind == shape.List:
		return heldList(s, result, submitted, stored)
	default:
		// The user is changing it, which the server allows or would refuse anyway.
		return result
	}
}

// isRefilled reports whether a stored value is what the server makes of an absent one.
func isRefilled(s *shape.Shape, stored *jsontree.Node) bool {
	switch {
	case !stored.Exists(), stored.JSON() == `""`, stored.JSON() == "0", Stores(s, stored, nil):
		return true
	case stored.Key() == "requests":
		return jsontree.Equal(stored, stored.Parent().Get("limits"))
	default:
		return stored.Parent().Key() == "requests" && jsontree.Equal(stored, stored.Parent().Parent().At("limits", stored.Key()))
	}
}

func heldList(s *shape.Shape, result, submitted, stored *jsontree.Node) *jsontree.Node {
	keyed, length := s.Keys != nil || s.ByValue, len(result.Items())
	if !keyed && (length != len(submitted.Items()) || length != len(stored.Items())) {
		return result
	}
	finder := func(list *jsontree.Node) func(item *jsontree.Node, position int) *jsontree.Node {
		if !keyed {
			return func(_ *jsontree.Node, position int) *jsontree.Node { return list.Items()[position] }
		}
		find := counterparts(s, list)
		return func(item *jsontree.Node, _ int) *jsontree.Node { return find(item) }
	}
	inResult, inSubmitted, inStored := finder(result), finder(submitted), finder(stored)
	list := jsontree.Literal("[]")
	add := func(item *jsontree.Node) {
		if item.Exists() {
			list.Insert(len(list.Items()), item)
		}
	}
	for i, item := range result.Items() {
		add(held(s.Elem, item, inSubmitted(item, i), inStored(item, i)))
	}
	for i, item := range submitted.Items() {
		if inResult(item, i) == nil && inStored(item, i) != nil {
			add(item) // a rule removed what the stored object has
		}
	}
	// Their order is fixed too.
	differs := func(item *jsontree.Node) bool { return !keyed || !jsontree.Equal(item, inStored(item, 0)) }
	if len(list.Items()) == len(stored.Items()) && !slices.ContainsFunc(list.Items(), differs) {
		return stored
	}
	return list
}

func keysOf(a, b *jsontree.Node) (keys []string) {
	for _, member := range a.Children() {
		keys = append(keys, member.Key())
	}
	for _, member := range b.Children() {
		if a.Get(member.Key()) == nil {
			keys = append(keys, member.Key())
		}
	}
	return keys
}

// put sets an object's member or, given nil, removes it.
func put(object *jsontree.Node, key string, value *jsontree.Node) {
	if value == nil {
		object.Get(key).Remove()
	} else {
		object.Set(key, value)
	}
}
