package rules

import (
	"cmp"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/yamldoc"
)

// Lineage labels an object with its owner.
type Lineage struct {
	Walker *lineage.Walker
	// Labels is nil for the standard three: the owner's group, kind and name.
	Labels []OwnerLabel
}

// An OwnerLabel is a label whose value comes from the owner.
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
	err := yamldoc.Fields{
		"through":  policy.ReadResources(&walker.Through),
		"stopWhen": c.readCondition(&walker.StopWhen),
		"hops":     yamldoc.AtMost(policy.MaxListed, yamldoc.List(func(node *yaml.Node) error { return readHop(walker, node) })),
		"labels": yamldoc.Map(func(key, value *yaml.Node) error {
			var label OwnerLabel
			err := cmp.Or(readLabelKey(&label.Key)(key), c.readText(&label.Value)(value))
			action.Labels = append(action.Labels, label)
			return err
		}),
	}.Read(source.body)
	// The rule is compiled once for each resource. Keep the first walker for all of them, so that
	// later rules have a single one to find the variable owner with.
	c.walker = cmp.Or(c.walker, walker)
	action.Walker = c.walker
	return action, err
}

func readHop(walker *lineage.Walker, node *yaml.Node) error {
	var hop lineage.Hop
	fields := yamldoc.Fields{"label": readLabelKey(&hop.Label), "resource": policy.ReadResource(&hop.Resource)}
	if err := fields.Read(node, "label", "resource"); err != nil {
		return err
	}
	walker.Hops = append(walker.Hops, hop)
	if !slices.Contains(walker.Through, hop.Resource) {
		walker.Through = append(walker.Through, hop.Resource)
	}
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
