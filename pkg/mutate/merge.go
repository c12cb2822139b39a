package mutate

import (
	"slices"
	"strings"

	"graft.sh/graft/internal/engine/merge"
	"graft.sh/graft/internal/engine/rules"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/celtree"
	"graft.sh/graft/internal/kube/shape"
)

func (r *run) merge(action *rules.Merge, t target) error {
	wanted, err := action.Fragment.Render(&r.vars)
	if err != nil || wanted.Kind() != jsontree.Object {
		return err
	}
	if err := r.noteWritten(wanted); err != nil {
		return err
	}
	edits := t.node.Edits()
	merger := merge.Merger{Mode: action.Mode}
	if action.First {
		merger.Front = r.frontSoFar()
	}
	if metadata := wanted.Get("metadata"); metadata != nil && r.mayWriteMetadata() {
		merger.Merge(r.request.Object.Ensure("metadata"), metadata, shape.Metadata())
	}
	if t.node.Kind() == jsontree.Object {
		merger.Merge(t.node, r.partFor(t, wanted), action.Shape)
	}
	if merger.Err != nil {
		return merger.Err
	}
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

// noteWritten counts what rules write. With each, a small rule and a small object can make a patch of gigabytes.
func (r *run) noteWritten(value *jsontree.Node) error {
	r.written += len(value.JSON())
	if r.written > celtree.MaxValue {
		return celtree.ErrTooLarge
	}
	return nil
}

// partFor returns the fields of a fragment that are for a target, and may change there.
func (r *run) partFor(t target, wanted *jsontree.Node) *jsontree.Node {
	if t.changeable == nil && !r.rule.WritesMetadata {
		return wanted
	}
	wanted = wanted.Clone()
	for _, field := range slices.Clone(wanted.Children()) {
		if !t.changeable.Has(field.Key()) || (r.rule.WritesMetadata && field.Key() == "metadata") {
			field.Remove()
		}
	}
	return wanted
}

func (r *run) frontSoFar() merge.Front {
	if r.front == nil {
		r.front = merge.Front{}
	}
	return r.front
}
