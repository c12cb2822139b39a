package copies

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
)

// A namespace is what is kept of one.
type namespace struct {
	name        string
	labels      labels.Set
	created     time.Time
	terminating bool
}

func namespaceOf(n *corev1.Namespace) namespace {
	return namespace{n.Name, n.Labels, n.CreationTimestamp.Time, n.DeletionTimestamp != nil}
}

// A demand says where the policies want one source. It holds the namespace selectors of each policy that lists it.
type demand map[string][]labels.Selector

// demandsOf returns the demand for each source. A policy under mode: Warn has none.
func demandsOf(policies []*policy.Spec) map[resource.Selection]demand {
	demands := map[resource.Selection]demand{}
	for _, p := range policies {
		if p.Warn || p.Copies == nil {
			continue
		}
		var selectors []labels.Selector
		for _, match := range p.Match {
			selector, err := metav1.LabelSelectorAsSelector(&match.NamespaceSelector)
			if err == nil && slices.ContainsFunc(match.Targets, concernsNamespaces) {
				selectors = append(selectors, selector)
			}
		}
		for _, source := range p.Copies {
			if demands[source] == nil {
				demands[source] = demand{}
			}
			demands[source][p.Name] = selectors
		}
	}
	return demands
}

func concernsNamespaces(target policy.Target) bool {
	t, _ := target.Resource.Builtin()
	return !t.ClusterScoped || t.Name() == resource.Namespaces
}

// wanting returns the policies that want a copy in a namespace, sorted.
func (d demand) wanting(n namespace) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(d)), func(name string) bool {
		return !slices.ContainsFunc(d[name], func(selector labels.Selector) bool { return selector.Matches(n.labels) })
	})
}

type verb int

const (
	leave verb = iota
	// yield is like leave, where a copy is wanted and someone else has its name.
	yield
	write
	// replace is a removal that makes way for a new copy, where an update cannot bring the old one in line.
	replace
	remove
)

// A situation is all that decides what to do about one source in one namespace.
type situation struct {
	demand    demand
	namespace namespace
	excluded  bool
	// source is the zero value if it cannot be copied.
	source, found sighting
	// settled is set if found differs from the source, and yet is what came of writing that. Someone has
	// added a key, or a webhook changes it.
	settled bool
}

// decide returns what to do and, for a write, the policy that it is for.
func (s situation) decide() (_ verb, madeFor string) {
	var wanting []string
	if !s.excluded {
		wanting = s.demand.wanting(s.namespace)
	}
	_, isStillListed := s.demand[s.found.madeFor]
	differs := s.found.digest != s.source.digest && !s.settled
	switch {
	case s.namespace.terminating, s.found.terminating:
		return leave, ""
	case len(wanting) == 0 && isStillListed:
		return remove, ""
	case len(wanting) == 0, !s.source.exists():
		return leave, "" // the copies of a policy or a source that is gone stay, since Pods use them
	case !s.found.exists():
		return write, wanting[0]
	case s.found.madeFor == "":
		return yield, ""
	case differs && (s.found.immutable || s.found.secretType != s.source.secretType):
		return replace, ""
	case !slices.Contains(wanting, s.found.madeFor):
		return write, wanting[0]
	case differs:
		return write, s.found.madeFor
	default:
		return leave, ""
	}
}
