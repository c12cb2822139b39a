package engine

import (
	"cmp"
	"fmt"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/yamldoc"
)

// Lineage labels an object with its owner.
type Lineage struct {
	Walker *lineage.Walker
	Labels []OwnerLabel
}

// An OwnerLabel is a label whose value comes from the owner. The standard three have no Value.
type OwnerLabel struct {
	Key   string
	Value *expr.Text
}

// Writes returns the metadata.
func (*Lineage) Writes() []string { return []string{"metadata"} }

// addReads adds what the walk itself reads.
func (l *Lineage) addReads(reads *Reads) {
	reads.Owner = true
	for _, hop := range l.Walker.Hops {
		reads.OwnerKeys.AddPath([]string{"metadata", "labels", hop.Label})
	}
}

func compileLineage(c *compiler, source *ruleSource) (Action, error) {
	if source.each != nil {
		return nil, yamldoc.Errorf(source.each, "lineage labels the whole object, and takes no each")
	}
	c.scope.Variables = []string{expr.Owner}
	action, walker := &Lineage{}, &lineage.Walker{Through: resource.Workloads()}
	readLabel := func(key, value *yaml.Node) error {
		var label OwnerLabel
		err := cmp.Or(readLabelKey(&label.Key)(key), c.readText(&label.Value)(value))
		action.Labels = append(action.Labels, label)
		return err
	}
	hasLabels := true
	err := yamldoc.Fields{
		"through":  readThrough(walker),
		"stopWhen": c.readCondition(&walker.StopWhen),
		"hops":     yamldoc.AtMost(policy.MaxListed, yamldoc.List(func(node *yaml.Node) error { return readHop(walker, node) })),
		"labels": func(node *yaml.Node) error {
			if hasLabels = !yamldoc.IsFalse(node); !hasLabels {
				return nil
			}
			return yamldoc.Map(readLabel)(node)
		},
	}.Read(source.body)
	if hasLabels && action.Labels == nil {
		action.Labels = []OwnerLabel{{Key: ownerGroupLabel}, {Key: ownerKindLabel}, {Key: ownerNameLabel}}
	}
	// The rule is compiled once for each resource. Keep the first walker for all of them, so that
	// later rules have a single one to find the variable owner with.
	c.walker = cmp.Or(c.walker, walker)
	action.Walker = c.walker
	return action, err
}

func readThrough(walker *lineage.Walker) yamldoc.Reader {
	return yamldoc.AtMost(policy.MaxListed, yamldoc.List(func(node *yaml.Node) error {
		if node.Value == "*" {
			walker.ThroughAny = true
			return nil
		}
		var name resource.Name
		err := policy.ReadResource(&name)(node)
		walker.Through = appendNew(walker.Through, name)
		return err
	}))
}

func readHop(walker *lineage.Walker, node *yaml.Node) error {
	var hop lineage.Hop
	fields := yamldoc.Fields{"label": readLabelKey(&hop.Label), "resource": policy.ReadResource(&hop.Resource)}
	if err := fields.Read(node, "label", "resource"); err != nil {
		return err
	}
	walker.Hops = append(walker.Hops, hop)
	walker.Through = appendNew(walker.Through, hop.Resource)
	return nil
}

func readLabelKey(into *string) yamldoc.Reader {
	return yamldoc.Scalar(func(key string) error {
		if len(validation.IsQualifiedName(key)) > 0 {
			return fmt.Errorf("%s is not a legal label key", yamldoc.Quote(key))
		}
		*into = key
		return nil
	})
}

// apply recomputes every label, so that none that arrived is believed.
func (l *Lineage) apply(r *run, t target) error {
	object, labels := t.node, l.Labels
	if r.request.IsBeingDeleted() {
		// Owners are often deleted first. The object keeps its labels to the end.
		for _, label := range labels {
			for _, part := range [...]string{"labels", "annotations"} {
				put(object, part, label.Key, r.request.OldObject.At("metadata", part, label.Key))
			}
		}
		return nil
	}
	result, err := r.walk(l.Walker)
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

func valueOf(label OwnerLabel, vars *expr.Vars) (value string, present bool, err error) {
	switch {
	case vars.Owner == nil:
		return "", false, nil
	case label.Value != nil:
		result, err := label.Value.Value(vars)
		return spelling(result), result != nil, err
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
