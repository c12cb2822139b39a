package mutate

import (
	"errors"
	"fmt"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/rules"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

func (r *run) require(q *rules.Require, t target) error {
	holds, err := q.Condition.Holds(&r.vars)
	switch {
	case err != nil:
		return err
	case holds:
		return skipped("holds")
	}
	if old, err := r.isOldViolation(q, t); err != nil {
		return fmt.Errorf("on the stored object: %w", err)
	} else if old {
		return skipped("passed: the violation is older than this update")
	}
	if r.request.Operation == apiserver.Update && !q.Verdict.OldObject && r.write.OnlyReleases() {
		return skipped("passed: the update only lets a deletion go on")
	}
	message := r.describe(q, t)
	// To refuse a mirror Pod would only hide what its kubelet runs anyway.
	if q.Warn || r.write.IsMirrorPod() {
		r.warnf("%s", message)
		r.outcome = Warned
		return skipped("warned: " + message)
	}
	return r.refuse(message)
}

// isOldViolation reports whether the stored object itself breaks the rule, in the same place.
func (r *run) isOldViolation(q *rules.Require, t target) (bool, error) {
	isItem := t.noun != ""
	switch {
	case r.request.Operation != apiserver.Update, q.Verdict.OldObject:
		return false, nil
	case isItem && q.Verdict.Item:
		// Whoever asks, an item that stays as it is was not their doing.
	case q.IsAboutTheRequest(), !isItem && r.judgesOnlyAnAct():
		return false, nil
	}
	// An object that a label has just brought into the match was never held to the rule.
	if selected, err := r.selects(r.request.OldObject); err != nil || !selected {
		return false, err
	}
	fields := r.request.fields
	if !isItem {
		// The question is whether it could be created, so a rule about updates finds no fault in it.
		fields = r.request.fieldsOfCreate()
	}
	earlier := r.before(fields)
	// Nor was one that the policy's when, or an exemption for its labels, left out until now.
	applies, err := earlier.policyApplies()
	if errors.As(err, &hostError{}) {
		return false, err
	}
	if !applies || earlier.exemption() != nil {
		return false, nil
	}
	before := earlier.vars
	for _, old := range r.targetsIn(before.Object) {
		if isItem && !jsontree.Equal(old.node, t.node) {
			continue
		}
		before.Item = old.node
		// An expression that fails on the stored object shows no violation there.
		switch violated, err := isViolated(r.rule.When, q.Condition, &before); {
		case errors.As(err, &hostError{}):
			return false, err
		case violated:
			return true, nil
		}
	}
	return false, nil
}

// judgesOnlyAnAct reports whether the policy is about debugging or resizing Pods, and not about Pods.
func (r *run) judgesOnlyAnAct() bool {
	isAct := r.request.Resource == resource.EphemeralContainers || r.request.Resource == resource.Resize
	return isAct && !r.policy.Matches(resource.Pods)
}

func isViolated(when, condition *expr.Expr, vars *expr.Vars) (bool, error) {
	if when != nil {
		if applies, err := when.Holds(vars); err != nil || !applies {
			return false, err
		}
	}
	holds, err := condition.Holds(vars)
	return err == nil && !holds, err
}

// describe gives the rule's message. A message that fails does not excuse the
// violation: the condition stands in for it.
func (r *run) describe(q *rules.Require, t target) string {
	if q.Message != nil {
		if message, err := q.Message.Render(&r.vars); err == nil && message != "" {
			return message
		}
	}
	message := "this must hold: " + q.Condition.String()
	if name := t.name(); name != "" {
		return name + ": " + message
	}
	return message
}
