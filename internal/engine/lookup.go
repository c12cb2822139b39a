package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// maskLookups starts each lookup with the fields that tell its objects apart.
func (c *compiler) maskLookups() {
	needs := &c.policy.Needs
	for _, in := range needs.Lookups {
		if needs.Fields == nil {
			needs.Fields = map[resource.Name]jsontree.Mask{}
		}
		if needs.Fields[in.Resource] == "" {
			needs.Fields[in.Resource] = jsontree.MaskOf([]string{"metadata", "name"}, []string{"metadata", "namespace"})
		}
		selector, _ := labels.Parse(in.Labels) // it was checked as it was read
		terms, _ := selector.Requirements()
		for _, term := range terms {
			c.readsField(in.Resource, []string{"metadata", "labels", term.Key()})
		}
	}
}

func (c *compiler) readsField(of resource.Name, path []string) {
	const longest = 4 << 10
	fields := c.policy.Needs.Fields
	if mask := fields[of].Union(jsontree.MaskOf(path)); mask != "" && len(mask) <= longest {
		fields[of] = mask
	} else {
		delete(fields, of)
	}
}

// Lookup reads each object once for a request, found or not.
func (r *run) Lookup(of resource.Name, namespace, name string) (*jsontree.Node, error) {
	return r.remember(question{of: of, namespace: namespace, name: name}, func() (*jsontree.Node, error) {
		selections, err := r.selections(of, namespace, name)
		for _, in := range selections {
			object, err := r.cluster.Get(r.ctx, in, namespace, name)
			if object = strings.TrimSpace(object); err != nil || (object != "" && isSelected(in, jsontree.Literal(object))) {
				return r.keepAnswer(object, err)
			}
		}
		return r.keepAnswer("", err)
	})
}

// List reads each list once for a request. Its objects are sorted by namespace and name, and share their text with the Cluster.
func (r *run) List(of resource.Name, namespace string, only expr.Filter) (*jsontree.Node, error) {
	asked := question{of: of, namespace: namespace, name: only.Path + "=" + only.Value, isList: true}
	return r.remember(asked, func() (*jsontree.Node, error) {
		selections, err := r.selections(of, namespace, "")
		if err != nil {
			return nil, hostError{err}
		}
		byName := map[string]string{}
		for _, in := range selections {
			in.Holding = only.Value
			objects, err := r.cluster.List(r.ctx, in, cmp.Or(namespace, in.Namespace))
			if err == nil {
				err = r.makeRoomFor(objects...)
			}
			if err != nil {
				return nil, hostError{err}
			}
			for _, text := range objects {
				if object := jsontree.Literal(strings.TrimSpace(text)); isSelected(in, object) && only.Selects(object) {
					byName[object.At("metadata", "namespace").Str()+" "+object.At("metadata", "name").Str()] = object.JSON()
				}
			}
		}
		sorted := make([]string, 0, len(byName))
		for _, name := range slices.Sorted(maps.Keys(byName)) {
			sorted = append(sorted, byName[name])
		}
		return jsontree.ListOf(sorted), nil
	})
}

// keepAnswer reads what a Cluster gave, which the request then holds until it ends.
func (r *run) keepAnswer(text string, err error) (*jsontree.Node, error) {
	if err == nil {
		err = r.makeRoomFor(text)
	}
	return parseAnswer(text, err)
}

func (r *run) makeRoomFor(texts ...string) error {
	values := 0
	for _, text := range texts {
		r.lookupsSoFar().bytes += len(text)
		values += jsontree.CountValues(text)
	}
	if r.request.Charge == nil {
		return nil
	}
	return r.request.Charge(r.ctx, values)
}

// selections returns the items of the policy's lookups that could hold an object. There must be one:
// to answer that an object does not exist, when it was never looked for, could mislead a rule.
func (r *run) selections(of resource.Name, namespace, name string) ([]resource.Selection, error) {
	selections := slices.DeleteFunc(slices.Clone(r.policy.Needs.Lookups), func(in resource.Selection) bool {
		return in.Resource != of || !in.MayHold(namespace, name)
	})
	if len(selections) == 0 {
		wanted := resource.Selection{Resource: of, Namespace: namespace, Name: name}
		return nil, fmt.Errorf("the policy's lookups do not include %.200s", wanted)
	}
	for i := range selections {
		selections[i].Fields = r.policy.Needs.Fields[of]
	}
	return selections, nil
}

func isSelected(in resource.Selection, object *jsontree.Node) bool {
	if in.Namespace == "" && in.Name == "" && in.Labels == "" {
		return true
	}
	if !in.MayHold(object.At("metadata", "namespace").Str(), object.At("metadata", "name").Str()) {
		return false
	}
	if in.Labels == "" {
		return true
	}
	selector, err := labels.Parse(in.Labels)
	return err == nil && selector.Matches(pod.Labels(object))
}

// Each missing object costs a request to the API server, and each that is found is held until the review ends.
const (
	maxMissing  = 100
	maxLookedUp = 8 << 20
)

var (
	errTooManyMissing = hostError{fmt.Errorf("one request may look up at most %d objects that do not exist", maxMissing)}
	errTooMuchFound   = hostError{fmt.Errorf("one request may look up at most %d MiB of objects", maxLookedUp>>20)}
)

// lookups are what one policy has looked up, or asked, for one request.
type lookups struct {
	answers        map[question]answer
	missing, bytes int
}

type question struct {
	of              resource.Name
	namespace, name string
	isList          bool
	// call names a call. Its body is in name, as is the filter of a list.
	call string
}

type answer struct {
	value *jsontree.Node
	err   error
}

func (r *run) lookupsSoFar() *lookups {
	known := r.request.known
	if known.lookups == nil {
		known.lookups = map[*Policy]*lookups{}
	}
	if known.lookups[r.policy] == nil {
		known.lookups[r.policy] = &lookups{answers: map[question]answer{}}
	}
	return known.lookups[r.policy]
}

// remember asks a question once, and holds the request to the limits.
func (r *run) remember(q question, ask func() (*jsontree.Node, error)) (*jsontree.Node, error) {
	seen := r.lookupsSoFar()
	a, known := seen.answers[q]
	switch {
	case known:
		return a.value, a.err
	case seen.missing > maxMissing:
		return nil, errTooManyMissing
	case seen.bytes > maxLookedUp:
		return nil, errTooMuchFound
	}
	a.value, a.err = ask()
	seen.bytes += len(q.name)
	if a.value == nil && q.call == "" {
		seen.missing++
	}
	if seen.missing > maxMissing {
		a.err = errTooManyMissing
	}
	seen.answers[q] = a
	return a.value, a.err
}

// err reports an answer that was too large to read. Part of it then seemed to be empty.
func (l *lookups) err() error {
	if l == nil {
		return nil
	}
	for q, a := range l.answers {
		if a.value.Err() != nil {
			source := cmp.Or(q.call, q.of.String())
			return fmt.Errorf("the rules read more than %d values of %s; narrow the lookup", jsontree.MaxNodes, source)
		}
	}
	return nil
}
