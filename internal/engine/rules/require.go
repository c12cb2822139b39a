package rules

import (
	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/yamldoc"
)

// Require is a condition that must hold.
type Require struct {
	Condition *expr.Expr
	// Message may be nil.
	Message *expr.Text
	// Warn is action: Warn, which warns in place of refusing.
	Warn bool
	// Verdict is what the outcome depends on: the reads of the condition and of the rule's when, but
	// not those of the message.
	Verdict Reads
}

// Writes returns no field.
func (*Require) Writes() []string { return []string{} }

func compileRequire(c *compiler, source *ruleSource) (Action, error) {
	q := &Require{}
	if err := c.readCondition(&q.Condition)(source.body); err != nil {
		return nil, err
	}
	q.Verdict = readsOf(c.rule.When, q.Condition)
	if node := yamldoc.Get(source.node, "message"); node != nil {
		if err := c.readText(&q.Message)(node); err != nil {
			return nil, err
		}
	}
	if node := yamldoc.Get(source.node, "action"); node != nil {
		var action string
		if err := yamldoc.OneOf(&action, "Deny", "Warn")(node); err != nil {
			return nil, err
		}
		q.Warn = action == "Warn"
	}
	return q, nil
}
