package mutate

import (
	"slices"

	"graft.sh/graft/internal/engine/rules"
)

func (r *run) remove(action *rules.Remove, t target) {
	for _, path := range action.Paths {
		if !t.changeable.Has(path.First()) {
			continue
		}
		for _, node := range slices.Backward(path.Find(t.node)) {
			node.Remove()
		}
	}
}
