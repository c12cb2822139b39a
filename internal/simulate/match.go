package simulate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/pkg/mutate"
)

// match reports whether any of a policy's matches applies, and whether one that
// applies fails closed.
func (s *simulation) match(ctx context.Context, p *mutate.Policy, validating bool) (matched, failsClosed bool, err error) {
	if operation := s.Operation(); !validating && operation != apiserver.Create && operation != apiserver.Update {
		return false, false, nil
	}
	object := labelsOf(cmp.Or(s.result.Object, s.OldObject))
	for _, m := range p.Match {
		guards := validating && slices.Contains(m.Guarded, s.Resource)
		if !guards && !m.Covers(s.Resource, s.Operation()) {
			continue
		}
		// The entry for scaling has no objectSelector. Any other takes the old object or the new.
		isScaling := guards && !apiserver.CarriesParent(s.Resource)
		if !isScaling && !apiserver.Selects(&m.ObjectSelector, object) &&
			(s.OldObject == "" || !apiserver.Selects(&m.ObjectSelector, labelsOf(s.OldObject))) {
			continue
		}
		selected := true
		if resource.Parent(s.Resource) == resource.Namespaces {
			selected = apiserver.Selects(&m.NamespaceSelector, object)
		} else if s.Namespace != "" && m.NamespaceSelector.Size() > 0 {
			if s.namespace == nil {
				s.namespace = sync.OnceValues(func() (string, error) { return s.cluster.Get(ctx, resource.Namespaces, "", s.Namespace) })
			}
			namespace, unread := s.namespace()
			if unread != nil { // the match may apply, so its failurePolicy counts
				err = fmt.Errorf("policy %q: %w", p.Name, unread)
			}
			selected = unread != nil || apiserver.Selects(&m.NamespaceSelector, labelsOf(namespace))
		}
		if selected {
			matched = true
			failsClosed = failsClosed || (m.FailsClosed() && !p.Warn)
		}
	}
	return matched, failsClosed, err
}

func (s *simulation) whyNoMatch(p *mutate.Policy) string {
	if slices.ContainsFunc(p.Match, func(m policy.Match) bool { return m.Covers(s.Resource, s.Operation()) }) {
		return "its selectors leave this object out"
	}
	return fmt.Sprintf("it does not cover a %s of %s", s.Operation(), s.Resource)
}

func labelsOf(object string) labels.Set { return pod.Labels(jsontree.Literal(cmp.Or(object, "{}"))) }
