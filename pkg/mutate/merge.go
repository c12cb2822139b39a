package mutate

import (
	"slices"

	"graft.sh/graft/internal/engine/merge"
	"graft.sh/graft/internal/engine/rules"
	"graft.sh/graft/internal/jsontree"
)

func (r *run) merge(action *rules.Merge, t target) error {
	wanted, err := action.Fragment.Render(&r.vars)
	if err != nil || wanted.Kind() != jsontree.Object || t.node.Kind() != jsontree.Object {
		return err
	}
	if t.changeable != nil {
		wanted = wanted.Clone()
		for _, field := range slices.Clone(wanted.Children()) {
			if !t.changeable.Has(field.Key()) {
				field.Remove()
			}
		}
	}
	merger := merge.Merger{Overwrite: action.Overwrite}
	merger.Merge(t.node, wanted, action.Shape)
	for _, warning := range merger.Warnings {
		r.warnf("%s", warning)
	}
	return nil
}
