package rules

import (
	"slices"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/yamldoc"
)

// Require is a condition that must hold.
type Require struct {
	Condition *expr.Expr
	// Message may be nil.
	Message *expr.Text
	// Warn is action: Warn, which warns in place of refusing.
	Warn bool
	// Verdict is what the outcome depends on: the reads of the condition and of each when, but
	// not those of the message.
	Verdict Reads

	// judgesObject is set if the verdict rests on the object, and so can be said of a stored one.
	judgesObject bool
}

// Writes returns no field.
func (*Require) Writes() []string { return []string{} }

// IsAboutTheRequest reports whether the rule judges who asks, or when, or that anything is
// asked at all. No stored object can break such a rule by itself.
func (q *Require) IsAboutTheRequest() bool { return q.Verdict.Requester || !q.judgesObject }

func compileRequire(c *compiler, source *ruleSource) (Action, error) {
	q := &Require{}
	if err := c.readCondition(&q.Condition)(source.body); err != nil {
		return nil, err
	}
	q.Verdict = readsOf(c.policy.When, c.rule.When, q.Condition)
	// "when: X, require: false" refuses objects with X. But where only updates are matched, it
	// freezes them, and the stored object is not at fault.
	matchesCreate := slices.ContainsFunc(c.policy.Match, func(m policy.Match) bool {
		return m.Covers(resource.Parent(c.resource), apiserver.Create)
	})
	judged := q.Verdict
	if !matchesCreate {
		judged = readsOf(q.Condition)
	}
	q.judgesObject = judged.Object || judged.Item || judged.Owner || (judged.Name && !judged.Namespace && !judged.Outside)
	// An item that must not exist at all, as with "each: spec.ephemeralContainers, require: false".
	q.judgesObject = q.judgesObject || (source.each != nil && matchesCreate && !q.Verdict.Namespace && !q.Verdict.Outside)
	var action string
	err := source.readOptions(yamldoc.Fields{"message": c.readText(&q.Message), "action": yamldoc.OneOf(&action, "Deny", "Warn")})
	q.Warn = action == "Warn"
	return q, err
}
