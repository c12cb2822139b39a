package engine

import (
	"cmp"
	"fmt"
	"slices"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// The policy's variables, its when and its exemptions all go by the request as it arrived.

// declare keeps the request as it is now, if the policy has any of those.
func (r *run) declare() {
	r.applies = nil
	if r.policy.Variables != nil || r.policy.When != nil || r.policy.Exempt != nil {
		r.vars = expr.Declare(r.vars, r.policy.Variables)
	}
}

// policyApplies gives the result of the policy's when.
func (r *run) policyApplies() (bool, error) {
	if r.policy.When == nil {
		return true, nil
	}
	if r.applies == nil {
		holds, err := r.policy.When.Holds(&r.vars.Declared.Arrived)
		if err != nil {
			return false, fmt.Errorf("the policy's when: %w", err)
		}
		r.applies = &holds
	}
	return *r.applies, nil
}

// exemption returns the first that lets the request past the present rule, or nil.
func (r *run) exemption() (*policy.Exemption, error) {
	for i, e := range r.policy.Exempt {
		if e.Rules != nil && !slices.Contains(e.Rules, r.rule.Name) {
			continue
		}
		if exempt, err := r.isExemptBy(&r.policy.Exempt[i]); exempt || err != nil {
			return &r.policy.Exempt[i], err
		}
	}
	return nil, nil
}

func (r *run) isExemptBy(e *policy.Exemption) (bool, error) {
	isListedGroup := func(group *jsontree.Node) bool { return resource.Exclusions(e.Groups).Has(group.Str()) }
	object := cmp.Or(r.vars.Declared.Arrived.Object, r.request.OldObject)
	switch {
	case e.HasEnded(r.vars.Now),
		e.Namespaces != nil && !resource.Exclusions(e.Namespaces).Has(r.request.Namespace),
		e.Users != nil && (r.request.UserUnknown || !resource.Exclusions(e.Users).Has(r.request.User())),
		e.Groups != nil && (r.request.UserUnknown || !slices.ContainsFunc(r.request.UserInfo.Get("groups").Items(), isListedGroup)),
		e.ObjectSelector != nil &&
			(!apiserver.CarriesParent(r.request.Resource) || !apiserver.Selects(e.ObjectSelector, pod.Labels(object))):
		return false, nil
	case e.NamespaceSelector == nil:
		return true, nil
	}
	namespace, err := r.request.With(object).NamespaceObject(r.ctx, r.cluster)
	if err != nil {
		return false, hostError{err}
	}
	return namespace != nil && apiserver.Selects(e.NamespaceSelector, pod.Labels(namespace)), nil
}
