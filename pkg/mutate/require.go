package mutate

import (
	"errors"
	"fmt"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/yamldoc"
)

type requirement struct {
	condition *expr.Expr
	message   *expr.Text
	action    string
}

func compileRequire(c *compiler, source *ruleSource) (step, error) {
	q := &requirement{}
	err := c.readCondition(&q.condition)(source.body)
	if node := yamldoc.Get(source.node, "message"); node != nil && err == nil {
		err = yamldoc.Scalar(func(text string) (err error) {
			q.message, err = expr.ParseText(text, c.compileExpr)
			return err
		})(node)
	}
	if node := yamldoc.Get(source.node, "action"); node != nil && err == nil {
		err = yamldoc.OneOf(&q.action, "Deny", "Warn")(node)
	}
	return step{apply: q.check}, err
}

func (q *requirement) check(r *run, t target) error {
	holds, err := q.condition.Holds(&r.vars)
	switch {
	case err != nil:
		return err
	case holds:
		return skipped("holds")
	}
	if old, err := q.isOldViolation(r, t); err != nil {
		return fmt.Errorf("on the stored object: %w", err)
	} else if old {
		return skipped("passed: the violation is older than this update")
	}
	message := q.describe(r, t)
	// To refuse a mirror Pod would only hide what its kubelet runs anyway.
	if q.action == "Warn" || isMirrorPod(r.request) {
		r.warnf("%s", message)
		return skipped("warned: " + message)
	}
	return r.refuse(message)
}

// isOldViolation reports whether the stored object breaks the rule in the same place.
func (q *requirement) isOldViolation(r *run, t target) (bool, error) {
	// A rule that reads oldObject is about the update itself.
	if r.request.Operation != policy.Update || q.condition.Uses(expr.OldObject) || r.rule.when.Uses(expr.OldObject) {
		return false, nil
	}
	before := r.varsBefore()
	for _, old := range r.targetsIn(before.Object) {
		if t.noun != "" && !jsontree.Equal(old.node, t.node) {
			continue
		}
		before.Item = old.node
		// An expression that fails on the stored object shows no violation there.
		switch violated, err := q.isViolated(r.rule.when, &before); {
		case errors.As(err, &hostError{}):
			return false, err
		case violated:
			return true, nil
		}
	}
	return false, nil
}

func (q *requirement) isViolated(when *expr.Expr, vars *expr.Vars) (bool, error) {
	if when != nil {
		if applies, err := when.Holds(vars); err != nil || !applies {
			return false, err
		}
	}
	holds, err := q.condition.Holds(vars)
	return err == nil && !holds, err
}

// describe gives the rule's message. A message that fails does not excuse the
// violation: the condition stands in for it.
func (q *requirement) describe(r *run, t target) string {
	if q.message != nil {
		if message, err := q.message.Render(&r.vars); err == nil && message != "" {
			return message
		}
	}
	message := "this must hold: " + q.condition.String()
	if name := t.name(); name != "" {
		return name + ": " + message
	}
	return message
}
