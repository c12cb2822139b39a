package admit

import (
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/celtree"
	"graft.sh/graft/internal/kube/resource"
)

// A Phase is one of the API server's two rounds of webhooks.
type Phase string

// The phases.
const (
	Mutating   Phase = "mutate"
	Validating Phase = "validate"
)

// A Claim is the requests for one resource that a policy is to be asked about, in one phase.
type Claim struct {
	policy.Target
	Policy *engine.Policy
	Phase  Phase
	// Namespaces and Objects are the terms of two selectors. Condition is CEL, or empty.
	Namespaces, Objects []metav1.LabelSelectorRequirement
	Condition           string
	FailsClosed         bool
	TimeoutSeconds      int32

	purpose purpose
	guard   *policy.Guard
	// namespaces and objects are compiled. The second is the match's, even if the request does not hold the object.
	namespaces, objects labels.Selector
	condition           func() (*celtree.MatchCondition, error)
}

type purpose int

const (
	// direct has the rules see the request as it is.
	direct purpose = iota
	// indirect has them see the update of another object that it amounts to.
	indirect
	// forewarning is for a workload, whose Pods the policy may refuse.
	forewarning
)

// A Set is the policies that are in force together. It never changes once made.
type Set struct {
	policies []*engine.Policy
	claims   []*Claim
	index    map[subject][]*Claim
	mirrors  map[resource.Name][]*engine.Images
	// departing names the policies whose faults are ignored, whatever their failurePolicy.
	departing []string
}

type subject struct {
	Phase
	resource.Name
}

// NewSet returns the set of some policies.
func NewSet(policies ...*engine.Policy) *Set {
	s := &Set{index: map[subject][]*Claim{}, mirrors: map[resource.Name][]*engine.Images{}}
	s.policies = slices.SortedFunc(slices.Values(policies), func(a, b *engine.Policy) int { return strings.Compare(a.Name, b.Name) })
	for _, p := range s.policies {
		for i := range p.Match {
			s.claims = append(s.claims, claimsOf(p, &p.Match[i])...)
		}
		for of := range p.Rules {
			s.mirrors[of] = append(s.mirrors[of], p.Mirrors(of)...)
		}
	}
	for _, c := range s.claims {
		s.index[subject{c.Phase, c.Resource}] = append(s.index[subject{c.Phase, c.Resource}], c)
	}
	return s
}

// WithDeparting returns a set in which some policies have been deleted, and are in force for a moment longer.
// What they read, and the right to read it, may have been deleted with them. So their faults refuse nothing.
func (s *Set) WithDeparting(names []string) *Set {
	if slices.Equal(s.departing, names) {
		return s
	}
	changed := *s
	changed.departing = names
	return &changed
}

// Policies returns them in the order that they run, which is by name.
func (s *Set) Policies() []*engine.Policy { return s.policies }

// Claims returns those of all the policies.
func (s *Set) Claims() []*Claim { return s.claims }

// Mirrors returns the images rules of all the policies, for a resource.
func (s *Set) Mirrors(of resource.Name) []*engine.Images { return s.mirrors[of] }

// Find returns the policy that has a name, or nil.
func (s *Set) Find(name string) *engine.Policy {
	at, found := slices.BinarySearchFunc(s.policies, name, func(p *engine.Policy, name string) int { return strings.Compare(p.Name, name) })
	if !found {
		return nil
	}
	return s.policies[at]
}

// Enforced returns the same policies, with none in mode Warn.
func (s *Set) Enforced() *Set {
	var policies []*engine.Policy
	for _, p := range s.policies {
		enforced := *p
		enforced.Warn = false
		policies = append(policies, &enforced)
	}
	return NewSet(policies...)
}

func claimsOf(p *engine.Policy, m *policy.Match) (claims []*Claim) {
	base := Claim{
		Policy: p, Namespaces: apiserver.Terms(&m.NamespaceSelector), Objects: apiserver.Terms(&m.ObjectSelector),
		FailsClosed: m.FailsClosed() && !p.Warn, TimeoutSeconds: m.TimeoutSeconds,
	}
	// The selectors were checked as the policy loaded.
	base.namespaces, _ = metav1.LabelSelectorAsSelector(&m.NamespaceSelector)
	base.objects, _ = metav1.LabelSelectorAsSelector(&m.ObjectSelector)
	add := func(phase Phase, target policy.Target, operations ...apiserver.Operation) *Claim {
		c := base
		c.Phase, c.Target = phase, target
		c.Operations = inBoth(target.Operations, operations)
		if len(c.Operations) > 0 {
			claims = append(claims, &c)
		}
		return &c
	}
	writes := []apiserver.Operation{apiserver.Create, apiserver.Update}
	for _, target := range m.Targets {
		possible := apiserver.OperationsOn(target.Resource)
		if p.Mutates {
			add(Mutating, target, inBoth(writes, possible)...)
		}
		if p.Validates {
			add(Validating, target, possible...)
		}
	}
	for i, guard := range m.Guards {
		if !p.Validates {
			break
		}
		target := policy.Target{Resource: guard.Resource, Operations: writes, Version: p.VersionOf(guard.Parent)}
		c := add(Validating, target, apiserver.OperationsOn(guard.Resource)...)
		if c.guard, c.Condition = &m.Guards[i], ConditionOf(guard); !apiserver.CarriesParent(guard.Resource) {
			c.purpose, c.Objects = indirect, nil
		}
		c.condition = sync.OnceValues(func() (*celtree.MatchCondition, error) { return celtree.CompileMatchCondition(c.Condition) })
	}
	if p.MayRefusePods && m.Covers(resource.Pods, apiserver.Create) {
		for _, workload := range resource.Workloads() {
			c := add(Validating, policy.Target{Resource: workload, Operations: writes}, writes...)
			c.purpose, c.Objects, c.objects, c.FailsClosed = forewarning, nil, labels.Everything(), false
		}
	}
	return claims
}

func inBoth(some, others []apiserver.Operation) []apiserver.Operation {
	return slices.DeleteFunc(slices.Clone(some), func(o apiserver.Operation) bool { return !slices.Contains(others, o) })
}

// notControlPlane leaves out kubelets, the scheduler and the built-in controllers, which must never wait for Graft.
const notControlPlane = "!request.userInfo.username.matches('^system:(node:|kube-|apiserver$|serviceaccount:kube-system:)')"

// ConditionOf returns what the API server asks, to pick out the status updates and bindings that could break a rule.
// For any other guard it is empty.
func ConditionOf(guard policy.Guard) string {
	if guard.Resource.Subresource == "scale" || guard.Resource == resource.Resize {
		return ""
	}
	var changes []string
	for _, path := range guard.Paths {
		if now := celtree.Optional(celtree.Object, path...); apiserver.CarriesParent(guard.Resource) {
			changes = append(changes, now+" != "+celtree.Optional(celtree.OldObject, path...))
		} else {
			changes = append(changes, now+".hasValue()")
		}
	}
	return notControlPlane + " && (" + strings.Join(changes, " || ") + ")"
}
