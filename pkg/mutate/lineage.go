package mutate

import (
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

// An ownerLabel is a label whose value comes from the owner.
type ownerLabel struct {
	key string
	// value reports false if the label is to be absent.
	value func(vars *expr.Vars) (string, bool, error)
}

var standardOwnerLabels = []ownerLabel{
	{"graft.sh/owner.group", func(v *expr.Vars) (string, bool, error) { return lineage.Group(v.Owner), true, nil }},
	{"graft.sh/owner.kind", func(v *expr.Vars) (string, bool, error) { return v.Owner.Get("kind").Str(), true, nil }},
	{"graft.sh/owner.name", func(v *expr.Vars) (string, bool, error) { return v.Owner.At("metadata", "name").Str(), true, nil }},
}

func compileLineage(c *compiler, source *ruleSource) (step, error) {
	if source.each != nil {
		return step{}, yamldoc.Errorf(source.each, "lineage labels the whole object, and takes no each")
	}
	c.scope.Variables = []string{expr.Owner}
	walker := &lineage.Walker{Through: resource.Workloads()}
	var labels []ownerLabel
	err := yamldoc.Fields{
		"through":  policy.ReadResources(&walker.Through),
		"stopWhen": c.readCondition(&walker.StopWhen),
		"hops": yamldoc.List(func(node *yaml.Node) error {
			var hop lineage.Hop
			err := yamldoc.Fields{"label": readLabelKey(&hop.Label), "resource": policy.ReadResource(&hop.Resource)}.Read(node, "label", "resource")
			walker.Hops, walker.Through = append(walker.Hops, hop), appendNew(walker.Through, hop.Resource)
			c.policy.Needs.OwnerKeys.AddPath([]string{"metadata", "labels", hop.Label})
			return err
		}),
		"labels": yamldoc.Entries(func(key, value *yaml.Node) error {
			label, err := readOwnerLabel(c, key, value)
			labels = append(labels, label)
			return err
		}),
	}.Read(source.body)
	if labels == nil {
		labels = standardOwnerLabels
	}
	for _, name := range walker.Through {
		c.policy.Needs.Owners = appendNew(c.policy.Needs.Owners, name)
	}
	if c.lineageOfRule == nil {
		c.lineageOfRule = walker
	}
	walker = c.lineageOfRule // one walker for all resources, which later rules share
	return step{fields: metadataOnly, apply: func(r *run, t target) error { return labelWithOwner(r, t.node, walker, labels) }}, err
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

func readOwnerLabel(c *compiler, key, value *yaml.Node) (ownerLabel, error) {
	var label ownerLabel
	if err := readLabelKey(&label.key)(key); err != nil {
		return label, err
	}
	err := yamldoc.Scalar(func(source string) error {
		text, err := expr.ParseText(source, c.compileExpr)
		label.value = func(vars *expr.Vars) (string, bool, error) {
			value, err := text.Value(vars)
			if value.Kind() == jsontree.String {
				return value.Str(), true, err
			}
			return value.JSON(), value != nil, err
		}
		return err
	})(value)
	return label, err
}

// labelWithOwner recomputes every label, so that none that arrived is believed.
func labelWithOwner(r *run, object *jsontree.Node, walker *lineage.Walker, labels []ownerLabel) error {
	result, err := r.walk(walker)
	if r.request.releasing() && (err != nil || result.Broken) {
		// Owners often go first. The object keeps its attribution to the end.
		for _, label := range labels {
			for _, part := range [...]string{"labels", "annotations"} {
				put(object, part, label.key, r.request.OldObject.At("metadata", part, label.key))
			}
		}
		return err
	}
	if err != nil {
		return err
	}
	for _, warning := range result.Warnings {
		r.warnf("%s", warning)
	}
	vars := r.vars
	vars.Owner = result.Owner
	for _, label := range labels {
		var short, full *jsontree.Node
		if vars.Owner != nil {
			value, present, err := label.value(&vars)
			if err != nil {
				return fmt.Errorf("label %s: %w", label.key, err)
			}
			if legal := lineage.LabelValue(value); present {
				if short = jsontree.Text(legal); legal != value {
					full = jsontree.Text(value)
				}
			}
		}
		put(object, "labels", label.key, short)
		put(object, "annotations", label.key, full)
	}
	return nil
}

// put sets a label or annotation or, given nil, removes it.
func put(object *jsontree.Node, part, key string, value *jsontree.Node) {
	if value == nil {
		object.At("metadata", part, key).Remove()
	} else {
		object.Ensure("metadata", part).Set(key, value)
	}
}
