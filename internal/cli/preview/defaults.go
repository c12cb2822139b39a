package preview

import (
	"slices"

	"graft.sh/graft/internal/jsontree"
)

// dropDefaults removes from after the API server's defaults that no rule changed, so that a diff shows
// only what the policies did. Written and defaulted are the same value before and after those defaults
// were filled in.
func dropDefaults(after, defaulted, written *jsontree.Node) {
	for _, kid := range slices.Clone(after.Children()) {
		if after.Kind() == jsontree.Array {
			// An item has the same index in defaulted and written, but a rule may have moved it in
			// after.
			switch i := counterpart(kid, defaulted.Items()); {
			case i >= len(written.Items()) && jsontree.Equal(kid, defaulted.Items()[i]):
				kid.Remove() // the server added the whole item
			case i >= 0 && i < len(written.Items()):
				dropDefaults(kid, defaulted.Items()[i], written.Items()[i])
			}
			continue
		}
		switch before, original := defaulted.Get(kid.Key()), written.Get(kid.Key()); {
		case before == nil:
		case !jsontree.Equal(kid, before):
			dropDefaults(kid, before, original)
		case original == nil:
			kid.Remove()
		default:
			after.Set(kid.Key(), original)
		}
	}
}

// counterpart returns the index of the item that equals item or, failing that, has its name. It
// returns -1 if there is none.
func counterpart(item *jsontree.Node, items []*jsontree.Node) int {
	if i := slices.IndexFunc(items, func(other *jsontree.Node) bool { return jsontree.Equal(item, other) }); i >= 0 {
		return i
	}
	return slices.IndexFunc(items, func(other *jsontree.Node) bool {
		return item.Get("name").Exists() && jsontree.Equal(item.Get("name"), other.Get("name"))
	})
}

// showStaleDefaults puts back each default that a reader could no longer work out, since a rule has
// changed what it came from. The pull policy of an image whose tag a rule replaced is one.
func showStaleDefaults(shown, assumed, stored *jsontree.Node) {
	for i, item := range shown.Items() {
		if i < min(len(stored.Items()), len(assumed.Items())) {
			showStaleDefaults(item, assumed.Items()[i], stored.Items()[i])
		}
	}
	if shown.Kind() != jsontree.Object || stored.Kind() != jsontree.Object {
		return
	}
	for _, member := range stored.Children() {
		switch key := member.Key(); {
		case shown.Get(key).Exists() && len(assumed.Get(key).Items()) < len(member.Items()):
			shown.Set(key, member) // the server fills in such a list only if it is empty
		case shown.Get(key).Exists():
			showStaleDefaults(shown.Get(key), assumed.Get(key), member)
		case assumed.Get(key).Exists() && !jsontree.Equal(assumed.Get(key), member):
			shown.Set(key, member)
		}
	}
}
