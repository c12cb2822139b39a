package engine

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/fragment"
	"graft.sh/graft/internal/engine/merge"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/celtree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

// Merge is the action of a set, default or append rule.
type Merge struct {
	merge.Mode
	Fragment *fragment.Fragment
	// Shape describes the target.
	Shape *shape.Shape

	fields []string
	// leaders name the containers that it puts first.
	leaders []string
}

// Writes returns the fragment's top fields.
func (m *Merge) Writes() []string { return m.fields }

func compileSet(c *compiler, source *ruleSource) (Action, error) {
	return compileMerge(c, source, merge.Mode{Overwrite: true})
}

func compileDefault(c *compiler, source *ruleSource) (Action, error) {
	action, err := compileMerge(c, source, merge.Mode{})
	if err == nil {
		c.warnOfFilledFields(source.body, c.shape)
	}
	return action, err
}

func compileMerge(c *compiler, source *ruleSource, mode merge.Mode) (_ Action, err error) {
	if source.body.Kind != yaml.MappingNode && !strings.Contains(source.body.Value, "${") {
		return nil, yamldoc.Errorf(source.body, "expected a map, shaped like the object")
	}
	if c.lacksMetadata() && yamldoc.Get(source.body, "metadata") != nil {
		if err := c.charge(shapeSize); err != nil {
			return nil, err
		}
		c.shape, c.rule.WritesMetadata = c.shape.WithMetadata(), true
	}
	if c.shape.Accepts(jsontree.Object) != nil {
		return nil, yamldoc.Errorf(source.body, "each item is %s, which has no fields; set the whole list instead", c.shape.Kind)
	}
	m := &Merge{Mode: mode, Shape: c.shape}
	c.policy.MindsFinalizers = c.policy.MindsFinalizers || mayHoldMetadata(source.body, "finalizers")
	if err := source.readOptions(yamldoc.Fields{"first": yamldoc.Bool(&m.First)}); err != nil {
		return nil, err
	}
	if m.First {
		m.leaders = containersAddedBy(source.body)
	}
	for key := range yamldoc.Pairs(source.body) {
		m.fields = append(m.fields, key.Value)
	}
	if m.Fragment, err = c.compileFragment(source.body, c.shape); err == nil && mode.Overwrite {
		for key := range yamldoc.Pairs(yamldoc.Get(source.body, "spec")) {
			c.noteFollowed(key.Value)
		}
	}
	return m, err
}

func (r *Rule) mergesFirst(container string) bool {
	m, isMerge := r.Action.(*Merge)
	return isMerge && slices.Contains(m.leaders, container)
}

func containersAddedBy(fragment *yaml.Node) (names []string) {
	for key, value := range yamldoc.Pairs(fragment) {
		if key.Value != pod.Init && key.Value != pod.Regular {
			names = append(names, containersAddedBy(value)...)
			continue
		}
		for _, container := range value.Content {
			if name := yamldoc.Get(container, "name"); name != nil && yamldoc.Get(container, "image") != nil {
				names = append(names, name.Value)
			}
		}
	}
	return names
}

func (m *Merge) apply(r *run, t target) error {
	wanted, err := m.Fragment.Render(&r.vars)
	if err != nil || wanted.Kind() != jsontree.Object {
		return err
	}
	if err := r.noteWritten(wanted); err != nil {
		return err
	}
	edits := t.node.Edits()
	merger := merge.Merger{Mode: m.Mode, InPod: resource.Parent(r.request.Resource) == resource.Pods, Defaults: r.request.known.defaults}
	if m.First {
		merger.Front = r.frontSoFar()
	}
	if metadata := wanted.Get("metadata"); metadata != nil && r.mayWriteMetadata() {
		merger.Merge(r.request.Object.Ensure("metadata"), metadata, shape.Metadata())
	}
	if t.node.Kind() == jsontree.Object {
		merger.Merge(t.node, r.partFor(t, wanted), m.Shape)
	}
	if merger.Err != nil {
		return merger.Err
	}
	for _, warning := range merger.Warnings {
		r.warnf("%s", warning)
	}
	for _, added := range merger.Added {
		r.additions = append(r.additions, addition{added, r.rule})
		if !m.Overwrite {
			r.request.known.defaults = append(r.request.known.defaults, added.Node)
		}
	}
	if r.request.Explain == nil || len(merger.Warnings)+len(merger.Notes) == 0 {
		return nil
	}
	for _, warning := range merger.Warnings {
		merger.Notes = append(merger.Notes, strings.TrimPrefix(warning, t.name()+": ")) // an explanation starts with that anyway
	}
	why := strings.Join(merger.Notes, "; ")
	if t.node.Edits() != edits {
		why = ChangedTheObject + "; " + why
	}
	return skipped(why)
}

// noteWritten counts what rules write. With each, a small rule and a small object can make a patch of gigabytes.
func (r *run) noteWritten(value *jsontree.Node) error {
	r.written += len(value.JSON())
	if r.written > celtree.MaxValue {
		return celtree.ErrTooLarge
	}
	if !r.Built(len(value.JSON())) {
		return r.MakeRoom()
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

// mayHoldMetadata reports whether a fragment has some field of the metadata, or an expression that could give it.
func mayHoldMetadata(fragment *yaml.Node, field string) bool {
	metadata := yamldoc.Get(fragment, "metadata")
	return fragment.Kind != yaml.MappingNode ||
		(metadata != nil && (metadata.Kind != yaml.MappingNode || yamldoc.Get(metadata, field) != nil))
}
