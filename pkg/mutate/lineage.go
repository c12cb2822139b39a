package mutate

import (
	"fmt"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/rules"
	"graft.sh/graft/internal/jsontree"
)

// labelWithOwner recomputes every label, so that none that arrived is believed.
func (r *run) labelWithOwner(action *rules.Lineage, object *jsontree.Node) error {
	labels := action.Labels
	if labels == nil {
		labels = []rules.OwnerLabel{{Key: ownerGroupLabel}, {Key: ownerKindLabel}, {Key: ownerNameLabel}}
	}
	if r.write.IsBeingDeleted() {
		// Owners are often deleted first. The object keeps its labels to the end.
		for _, label := range labels {
			for _, part := range [...]string{"labels", "annotations"} {
				put(object, part, label.Key, r.request.OldObject.At("metadata", part, label.Key))
			}
		}
		return nil
	}
	result, err := r.walk(action.Walker)
	if err != nil {
		return err
	}
	for _, warning := range result.Warnings {
		r.warnf("%s", warning)
	}
	vars := r.vars
	vars.Owner = result.Owner
	for _, label := range labels {
		value, present, err := valueOf(label, &vars)
		if err != nil {
			return fmt.Errorf("label %s: %w", label.Key, err)
		}
		// A value that a label cannot hold is shortened, and an annotation has it whole.
		var short, whole *jsontree.Node
		if present {
			legal := lineage.LabelValue(value)
			short = jsontree.Text(legal)
			if legal != value {
				whole = jsontree.Text(value)
			}
		}
		put(object, "labels", label.Key, short)
		put(object, "annotations", label.Key, whole)
	}
	return nil
}

// The labels of a lineage rule that names none.
const (
	ownerGroupLabel = "graft.sh/owner.group"
	ownerKindLabel  = "graft.sh/owner.kind"
	ownerNameLabel  = "graft.sh/owner.name"
)

func valueOf(label rules.OwnerLabel, vars *expr.Vars) (value string, present bool, err error) {
	switch {
	case vars.Owner == nil:
		return "", false, nil
	case label.Value != nil:
		result, err := label.Value.Value(vars)
		if result.Kind() == jsontree.String {
			return result.Str(), true, err
		}
		return result.JSON(), result != nil, err
	case label.Key == ownerGroupLabel:
		return lineage.Group(vars.Owner), true, nil
	case label.Key == ownerKindLabel:
		return vars.Owner.Get("kind").Str(), true, nil
	default:
		return vars.Owner.At("metadata", "name").Str(), true, nil
	}
}

// put sets a label or annotation or, given nil, removes it.
func put(object *jsontree.Node, part, key string, value *jsontree.Node) {
	if value == nil {
		object.At("metadata", part, key).Remove()
	} else {
		object.Ensure("metadata", part).Set(key, value)
	}
}
