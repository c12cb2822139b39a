package merge

import (
	"slices"

	"graft.sh/graft/internal/jsontree"
)

// A Front holds the items that the rules of one policy have put first. Later ones go behind them,
// so that they all stand in the order in which they are written.
type Front map[*jsontree.Node]bool

// End returns the position in a list behind the last item that was put first.
func (f Front) End(list *jsontree.Node) int {
	for i, item := range slices.Backward(list.Items()) {
		if f[item] {
			return i + 1
		}
	}
	return 0
}

// Put adds an item at the front of the list that is parent's member key, and returns the copy.
func (f Front) Put(parent *jsontree.Node, key string, item *jsontree.Node) *jsontree.Node {
	var added *jsontree.Node
	if list := parent.Get(key); list.Kind() == jsontree.Array {
		added = list.Insert(f.End(list), item)
	} else {
		added = parent.Append(key, item)
	}
	f[added] = true
	return added
}

// addItemsIn notes the items of every list in a value that was added whole.
func (f Front) addItemsIn(value *jsontree.Node) {
	for _, kid := range value.Children() {
		if value.Kind() == jsontree.Array {
			f[kid] = true
		}
		f.addItemsIn(kid)
	}
}
