package engine

import (
	"graft.sh/graft/internal/jsontree"
)

// runHeld runs the present rule, and takes back what it did to fields that cannot change.
func (r *run) runHeld() error {
	if r.hold == nil {
		return r.runRule()
	}
	before, warnings := r.request.Object.Clone(), len(r.warnings)
	err := r.runRule()
	if r.hold.Undo() && jsontree.Equal(before, r.request.Object) {
		r.warnings = r.warnings[:warnings]
		if r.outcome == Changed {
			r.outcome = Passed
		}
		r.explain(target{}, "undone: an update cannot change that field")
	}
	return err
}

// restore runs the present rule with no regard for what may change, since the hold sees to that.
// A rule that could change nothing otherwise is only there to help, so it cannot fail.
func (r *run) restore(t target, isOpen bool) error {
	t.changeable = nil
	if isOpen {
		return r.runAction(t)
	}
	warnings, outcome := r.warnings, r.outcome
	_ = r.runAction(t)
	if r.warnings = warnings; r.outcome != Refused {
		r.outcome = outcome
	}
	return nil
}

// isSpecHeld reports whether rules run on the spec only to restore what they did to the stored object.
func (r *run) isSpecHeld() bool { return r.hold != nil && !r.leeway.Fields.Has("spec") }
