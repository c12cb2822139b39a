package engine

import (
	"fmt"
	"slices"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/celtree"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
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
	// Values are what the verdict reads of the object.
	Values []celtree.Read

	// judgesObject is set if the verdict rests on the object, and so can be said of a stored one.
	judgesObject bool
}

// Writes returns no field.
func (*Require) Writes() []string { return []string{} }

// IsAboutTheRequest reports whether the rule judges who asks, or when, or that anything is
// asked at all. No stored object can break such a rule by itself.
func (q *Require) IsAboutTheRequest() bool { return q.Verdict.Requester || !q.judgesObject }

// IsAboutTheRequest reports whether the rule is such a requirement.
func (r *Rule) IsAboutTheRequest() bool {
	q, requires := r.Action.(*Require)
	return requires && q.IsAboutTheRequest()
}

func compileRequire(c *compiler, source *ruleSource) (Action, error) {
	q := &Require{}
	if err := c.readCondition(&q.Condition)(source.body); err != nil {
		return nil, err
	}
	q.Verdict = readsOf(c.policy.When, c.rule.When, q.Condition)
	q.Values = c.valuesRead(q.Verdict, c.policy.When, c.rule.When, q.Condition)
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

// valuesRead returns what some expressions read of the object, other than through the item of an each.
func (c *compiler) valuesRead(reads Reads, expressions ...*expr.Expr) (values []celtree.Read) {
	for _, e := range expressions {
		values = append(values, e.Values(expr.Object)...)
		if resource.Parent(c.resource) == resource.Namespaces {
			values = append(values, e.Values(expr.NamespaceObject)...)
		}
	}
	if reads.Owner {
		values = append(values, celtree.Read{Path: []string{"metadata", "ownerReferences"}, Use: celtree.NoNumber})
	}
	for i := range values {
		values[i].Path = shape.Of(c.resource).UpToList(values[i].Path)
	}
	return values
}

func (q *Require) apply(r *run, t target) error {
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
	if r.isRelease(q) {
		return skipped("passed: the update only lets a deletion go on")
	}
	message := r.describe(q, t)
	// To refuse a mirror Pod would only hide what its kubelet runs anyway.
	if q.Warn || r.request.IsMirrorPod() {
		r.warnf("%s", message)
		r.outcome = Warned
		return skipped("warned: " + message)
	}
	return r.refuse(message)
}

// ReadsFinalizers reports whether the verdict may rest on the object's finalizers.
func (q *Require) ReadsFinalizers() bool {
	return slices.ContainsFunc(q.Values, func(read celtree.Read) bool { return jsontree.Overlap(read.Path, finalizersPath) })
}

var finalizersPath = []string{"metadata", "finalizers"}

// isRelease reports whether an update only lets a deletion go on. Until one has begun, a rule may demand a finalizer.
func (r *run) isRelease(q *Require) bool {
	w := r.request
	if w.Operation != apiserver.Update || q.Verdict.OldObject || !w.OnlyReleases() {
		return false
	}
	return w.IsBeingDeleted() || !q.ReadsFinalizers() ||
		jsontree.Equal(w.Object.At(finalizersPath...), w.OldObject.At(finalizersPath...))
}

// isOldViolation reports whether the stored object itself breaks the rule, in the same place and the same way.
func (r *run) isOldViolation(q *Require, t target) (bool, error) {
	isItem := t.noun != ""
	switch {
	case r.request.Operation != apiserver.Update, q.Verdict.OldObject:
		return false, nil
	case isItem && q.Verdict.Item:
		// Whoever asks, an item that stays as it is was not their doing.
	case q.IsAboutTheRequest(), !isItem && r.judgesOnlyAnAct():
		return false, nil
	}
	isChanged := func(read celtree.Read) bool {
		return !jsontree.Equal(r.request.Object.Toward(read.Path), r.request.OldObject.Toward(read.Path))
	}
	// An object that a label has just brought into the match was never held to the rule.
	if r.Entered || slices.ContainsFunc(q.Values, isChanged) {
		return false, nil
	}
	fields := r.request.Fields
	if !isItem {
		// The question is whether it could be created, so a rule about updates finds no fault in it.
		fields = r.request.fieldsAs(apiserver.Create)
	}
	earlier := r.before(fields)
	// Nor was one that the policy's when, or an exemption for its labels, left out until now.
	applies, err := earlier.policyApplies()
	if IsUnreadable(err) {
		return false, err
	}
	if e, err := earlier.exemption(); !applies || e != nil {
		return false, err
	}
	before, stored := earlier.vars, r.targetsIn(earlier.vars.Object)
	// In a list within a list, a copy of an item elsewhere is a new violation.
	if r.rule.EachItem.IsNested() && countEqual(r.targetsIn(r.request.Object), t) > countEqual(stored, t) {
		return false, nil
	}
	for _, old := range stored {
		if isItem && !jsontree.Equal(old.node, t.node) {
			continue
		}
		before.Item = old.node
		// An expression that fails on the stored object shows no violation there.
		switch violated, err := isViolated(r.rule.When, q.Condition, &before); {
		case IsUnreadable(err):
			return false, err
		case violated:
			return true, nil
		}
	}
	return false, nil
}

func countEqual(targets []target, to target) int {
	return len(slices.DeleteFunc(slices.Clone(targets), func(t target) bool { return !jsontree.Equal(t.node, to.node) }))
}

// judgesOnlyAnAct reports whether the policy is about debugging or resizing Pods, and not about Pods.
func (r *run) judgesOnlyAnAct() bool {
	isAct := r.request.Resource == resource.EphemeralContainers || r.request.Resource == resource.Resize
	_, matchesPods := r.policy.Rules[resource.Pods]
	return isAct && !matchesPods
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
func (r *run) describe(q *Require, t target) string {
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
