package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// Lookup reads each object once for a request, found or not.
func (r *run) Lookup(of resource.Name, namespace, name string) (*jsontree.Node, error) {
	return r.remember(question{of: of, namespace: namespace, name: name}, func() (string, error) {
		selections, err := r.selections(of, namespace, name)
		for _, in := range selections {
			object, err := r.cluster.Get(r.ctx, in, namespace, name)
			if object = strings.TrimSpace(object); err != nil || (object != "" && isSelected(in, jsontree.Literal(object))) {
				return object, err
			}
		}
		return "", err
	})
}

// List reads each list once for a request. Its objects are sorted by namespace and name.
func (r *run) List(of resource.Name, namespace string) (*jsontree.Node, error) {
	return r.remember(question{of: of, namespace: namespace, isList: true}, func() (string, error) {
		selections, err := r.selections(of, namespace, "")
		byName := map[string]string{}
		for _, in := range selections {
			objects, err := r.cluster.List(r.ctx, in, cmp.Or(namespace, in.Namespace))
			if err != nil {
				return "", err
			}
			for _, text := range objects {
				if object := jsontree.Literal(strings.TrimSpace(text)); isSelected(in, object) {
					byName[object.At("metadata", "namespace").Str()+" "+object.At("metadata", "name").Str()] = text
				}
			}
		}
		sorted := make([]string, 0, len(byName))
		for _, name := range slices.Sorted(maps.Keys(byName)) {
			sorted = append(sorted, byName[name])
		}
		return "[" + strings.Join(sorted, ",") + "]", err
	})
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
	return selections, nil
}

func isSelected(in resource.Selection, object *jsontree.Node) bool {
	if in == (resource.Selection{Resource: in.Resource}) {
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
	// call names a call, whose body is then in name.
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
func (r *run) remember(q question, ask func() (string, error)) (*jsontree.Node, error) {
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
	text, err := ask()
	a.value, a.err = parseAnswer(text, err)
	seen.bytes += len(text) + len(q.name)
	if text == "" && q.call == "" {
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
