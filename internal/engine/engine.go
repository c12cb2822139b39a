// Package engine reads a policy, and runs it on one request. It does no I/O, and learns of the world outside
// the request only through a [Cluster]. Package admit says which policies run, and in what order.
//
// A rule is first read into a typed form, which says what it does and what it reads, checked against the
// resource that it is for. Each action has a file that compiles and applies it, and a row in the table in syntax.go.
package engine

import (
	"slices"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

// A Policy is a policy with its rules. Many goroutines may run it at once.
type Policy struct {
	policy.Spec
	// Rules holds, for each matched resource, the rules that fit it, in order.
	Rules map[resource.Name][]*Rule
	Common
	// Warnings are about rules that load, but may not do what was meant.
	Warnings []string
	// Defects are what can never work. A file that is being applied is refused for one, but a stored file loads.
	Defects []string
	// MindsFinalizers is set if a rule may read an object's finalizers, or give it one.
	MindsFinalizers bool
}

// Spares reports whether a write only releases an object, so that the policy must neither change that nor fail on it.
func (p *Policy) Spares(w apiserver.Write) bool {
	return w.LetsGo() || (!p.MindsFinalizers && w.DropsOnlyFinalizers())
}

// Mirrors returns the policy's images rules for a resource, unless they only warn.
func (p *Policy) Mirrors(of resource.Name) (all []*Images) {
	for _, rule := range p.Rules[of] {
		if images, ok := rule.Action.(*Images); ok && !p.Warn {
			all = append(all, images)
		}
	}
	return all
}

// Common is what all the rules of a policy share.
type Common struct {
	Variables []expr.Variable
	// When is nil if the policy always applies.
	When *expr.Expr
	// PodTemplates lead to the pod templates of a custom resource.
	PodTemplates []Path
}

// A Rule is one rule, for one resource.
type Rule struct {
	Name string
	// EachContainer, EachTemplate and EachItem are the forms of each. With none, the rule is
	// about the whole object.
	EachContainer, EachTemplate bool
	EachItem                    *Path
	// WritesMetadata is set if the rule has an each, and its action writes to the object's metadata too.
	WritesMetadata bool
	// NeedsPod is set if the rule is for the containers of a custom resource, which may have none.
	NeedsPod bool
	// When is nil if the rule always applies.
	When   *expr.Expr
	Action Action
	// Reads covers every expression of the rule, and the when of its policy.
	Reads Reads
	// Owners finds the value of the variable owner. It is the walker of the last lineage rule before
	// this one, or nil if there is none.
	Owners *lineage.Walker
}

// HasEach reports whether the rule visits the items of a list.
func (r *Rule) HasEach() bool { return r.EachContainer || r.EachTemplate || r.EachItem != nil }

// Validates reports whether the rule only checks the object. All other rules change it.
func (r *Rule) Validates() bool {
	_, requires := r.Action.(*Require)
	return requires
}

// An Action is a [*Merge], [*Remove], [*Sidecar], [*Images], [*Lineage] or [*Require].
type Action interface {
	// Writes returns the fields of its target that it may change. Nil means any.
	Writes() []string
	apply(*run, target) error
}

// WritesOnlyMetadata reports whether a rule changes the object's metadata, and nothing else.
func (r *Rule) WritesOnlyMetadata() bool {
	return !r.HasEach() && slices.Equal(slices.Compact(slices.Clone(r.Action.Writes())), []string{"metadata"})
}
