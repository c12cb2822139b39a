// Package merge writes a fragment into an object, for set, default and append.
//
// It leaves out whatever part of a fragment the object cannot take, such as a
// probe on a debug container, so that one rule can serve every Pod.
package merge

import (
	"fmt"
	"slices"
	"strings"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/shape"
)

// A Mode says how to merge. The zero value is for a default rule, which fills in only what is absent.
type Mode struct {
	// Overwrite is for a set rule.
	Overwrite bool
	// Append is like a default, but also adds to a list that has no key, and to the text of a
	// variable, whose words have a Separator between them.
	Append    bool
	Separator string
	// First puts new items before those that are there.
	First bool
}

// A Merger merges fragments.
type Merger struct {
	Mode
	// InPod is set if the object is a Pod, and no template of one.
	InPod bool
	// Front must be set if First is.
	Front Front
	// Defaults are what default rules have added so far.
	Defaults []*jsontree.Node
	// Err says why the result must not be used.
	Err error
	// Warnings says where a fragment was changed in a way its author may not expect.
	Warnings []string
	// Notes says what was left out in a way that is to be expected.
	Notes []string
	// Added holds what was put in where nothing was.
	Added []Addition

	// sources are the items of envFrom beside the env that is being merged.
	sources []*jsontree.Node
}

// An Addition is a value that was put in the object.
type Addition struct {
	Node  *jsontree.Node
	Shape *shape.Shape
}

func (m *Merger) noteAdded(n *jsontree.Node, s *shape.Shape) {
	m.Added = append(m.Added, Addition{n, s})
	if m.First {
		m.Front.addItemsIn(n)
	}
}

// Merge writes fragment into target. Both are objects of shape s.
func (m *Merger) Merge(target, fragment *jsontree.Node, s *shape.Shape) {
	d := draft{Merger: m, target: target, fragment: fragment}
	for _, row := range Safeguards(s) {
		if !row.OnlyDefaults || !m.Overwrite {
			row.fit(&d)
		}
	}
	if !m.Overwrite && d.fragment.Get("env") != nil {
		m.sources = slices.Clone(target.Get("envFrom").Items())
		d.fitVariables()
	}
	for _, wanted := range d.fragment.Children() {
		if m.makeWayFor(target, wanted.Key(), s.OneOf) {
			m.member(target, wanted, s.Field(wanted.Key()))
		}
	}
}

// makeWayFor reports whether key may be written, given the fields in oneOf that exclude each other. If
// target has another of them, a set rule removes it and a default rule gives way.
func (m *Merger) makeWayFor(target *jsontree.Node, key string, oneOf []string) bool {
	if !slices.Contains(oneOf, key) {
		return true
	}
	for _, other := range oneOf {
		if rival := target.Get(other); other != key && rival.Exists() {
			if !m.Overwrite {
				m.Notes = append(m.Notes, fmt.Sprintf("left out %s: there is %s in its place", key, other))
				return false
			}
			rival.Remove()
		}
	}
	return true
}

func (m *Merger) member(parent, wanted *jsontree.Node, s *shape.Shape) {
	stored := parent.Get(wanted.Key())
	switch {
	case wanted.Kind() == jsontree.Array && (s.Keys != nil || s.ByValue) && (stored.Kind() == jsontree.Array || !stored.Exists()):
		m.mergeList(parent, wanted, s)
	case m.Append && wanted.Kind() == jsontree.Array && stored.Kind() == jsontree.Array:
		m.appendItems(stored, wanted, s)
	case !stored.Exists(), apiserver.SendsEmpty(s) && stored.JSON() == `""`:
		if !apiserver.Drops(s, wanted) {
			m.noteAdded(parent.Set(wanted.Key(), wanted), s)
		}
	case !m.Overwrite && (s.Type == "LabelSelector" || (s.Kind == shape.Map && wanted.Key() == "selector")):
		// One more term would make the user's selector select something else.
		if !apiserver.Stores(s, stored, wanted) {
			m.Warnings = append(m.Warnings, "left out "+wanted.Key()+": the object has a selector of its own")
		}
	case stored.Kind() == jsontree.Object && wanted.Kind() == jsontree.Object && !s.Whole:
		m.Merge(stored, wanted, s)
	case m.Overwrite && !apiserver.Stores(s, stored, wanted):
		parent.Set(wanted.Key(), wanted)
	}
}

// A draft is a fragment being fitted to its target. Fragments are shared, so
// the first change makes a copy.
type draft struct {
	*Merger
	target, fragment *jsontree.Node
	copied           bool
	// why is the reason for the drops that follow. They get a warning, unless they are expected.
	why      string
	expected bool
}

func (d *draft) edit(path ...string) *jsontree.Node {
	if !d.copied {
		d.fragment = d.fragment.Clone()
		d.copied = true
	}
	return d.fragment.At(path...)
}

// because gives the reason for the drops that follow.
func (d *draft) because(why string) *draft {
	d.why, d.expected = why, false
	return d
}

// asUsual is like because, for drops that no author of the rule would be surprised at.
func (d *draft) asUsual(why string) *draft {
	d.why, d.expected = why, true
	return d
}

// drop takes a field out of the fragment, with any parents left empty.
func (d *draft) drop(path ...string) {
	wanted := d.fragment.At(path...)
	if wanted == nil {
		return
	}
	if d.writes(path...) != nil || wanted.Kind() >= jsontree.Array {
		d.report(strings.Join(path, "."))
	}
	d.prune(d.edit(path...))
}

// dropItems takes the unfit items out of one of the fragment's lists.
func (d *draft) dropItems(unfit func(item *jsontree.Node) bool, path ...string) {
	for i, item := range slices.Backward(slices.Clone(d.fragment.At(path...).Items())) {
		if unfit(item) {
			d.report("an item of " + strings.Join(path, "."))
			d.prune(d.edit(path...).Items()[i])
		}
	}
}

func (d *draft) report(what string) {
	text := fmt.Sprintf("left out %s: %s", what, d.why)
	if d.expected {
		d.Notes = append(d.Notes, text)
	} else if name := d.target.Get("name").Str(); name != "" {
		d.warnf("container %q: %s", name, text)
	} else {
		d.warnf("%s", text)
	}
}

func (d *draft) prune(n *jsontree.Node) {
	for ; n != d.fragment; n = n.Parent() {
		n.Remove()
		if len(n.Parent().Children()) > 0 {
			return
		}
	}
}

// writes returns the fragment's value at path, if merging would write it.
func (d *draft) writes(path ...string) *jsontree.Node {
	wanted := d.fragment.At(path...)
	if wanted == nil || (!d.Overwrite && d.target.At(path...).Exists()) {
		return nil
	}
	return wanted
}

// result returns the value at path as it would be after merging.
func (d *draft) result(path ...string) *jsontree.Node {
	if wanted := d.writes(path...); wanted != nil {
		return wanted
	}
	return d.target.At(path...)
}

func (d *draft) warnf(format string, args ...any) {
	d.Warnings = append(d.Warnings, fmt.Sprintf(format, args...))
}
