package mutate

import (
	"slices"
	"strings"

	"graft.sh/graft/internal/engine/merge"
	"graft.sh/graft/internal/engine/rules"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/celtree"
)

func (r *run) merge(action *rules.Merge, t target) error {
	wanted, err := action.Fragment.Render(&r.vars)
	if err != nil || wanted.Kind() != jsontree.Object || t.node.Kind() != jsontree.Object {
		return err
	}
	// With each, a small rule and a small object can make a patch of gigabytes.
	r.written += len(wanted.JSON())
	if r.written > celtree.MaxValue {
		return celtree.ErrTooLarge
	}
	if t.changeable != nil {
		wanted = wanted.Clone()
		for _, field := range slices.Clone(wanted.Children()) {
			if !t.changeable.Has(field.Key()) {
				field.Remove()
			}
		}
	}
	edits := t.node.Edits()
	merger := merge.Merger{Overwrite: action.Overwrite}
	merger.Merge(t.node, wanted, action.Shape)
	for _, warning := range merger.Warnings {
		r.warnf("%s", warning)
	}
	for _, added := range merger.Added {
		r.additions = append(r.additions, addition{added, r.rule})
	}
	if r.request.Explain == nil || len(merger.Warnings)+len(merger.Notes) == 0 {
		return nil
	}
	for _, warning := range merger.Warnings {
		merger.Notes = append(merger.Notes, strings.TrimPrefix(warning, t.name()+": ")) // an explanation starts with that anyway
	}
	why := strings.Join(merger.Notes, "; ")
	if t.node.Edits() != edits {
		why = "changed the object; " + why
	}
	return skipped(why)
}
