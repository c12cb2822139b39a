package mutate

import (
	"slices"

	"graft.sh/graft/internal/engine/rules"
)

func (r *run) remove(action *rules.Remove, t target) error {
	for _, path := range action.Paths {
		start, isOpen := t.node, t.changeable.Has(path.First())
		if r.rule.WritesMetadata && path.First() == "metadata" {
			start, isOpen = r.request.Object, r.mayWriteMetadata()
		}
		if !isOpen {
			continue
		}
		found, err := path.Search(start, &r.vars)
		if err != nil {
			return err
		}
		for _, node := range slices.Backward(found) {
			node.Remove()
		}
	}
	return nil
}
