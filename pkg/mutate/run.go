package mutate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/merge"
	"graft.sh/graft/internal/engine/rules"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
)

// Mutate runs the rules that change the object. An error is a fault.
func (p *Policy) Mutate(ctx context.Context, request *Request, cluster Cluster) (Decision, error) {
	if request.Operation != apiserver.Create && request.Operation != apiserver.Update {
		return Decision{}, nil
	}
	r := p.newRun(ctx, request, cluster)
	r.hold = r.write.Hold(&r.leeway)
	return r.decide(p.rules[request.Resource], false)
}

// Validate runs the rules that require. An error is a fault.
func (p *Policy) Validate(ctx context.Context, request *Request, cluster Cluster) (Decision, error) {
	r := p.newRun(ctx, request, cluster)
	if p.guardsScale(request.Resource) {
		return r.validateScale()
	}
	return r.decide(p.rules[request.Resource], true)
}

// A run is one policy at work on one request.
type run struct {
	ctx     context.Context
	policy  *Policy
	request *Request
	cluster Cluster
	vars    expr.Vars
	write   apiserver.Write
	leeway  apiserver.Leeway
	// hold is nil unless rules are changing an object that has fixed fields.
	hold *apiserver.Hold

	// applies is the result of the policy's when, once that is known.
	applies *bool

	// rule is the present one, and outcome is what it has come to so far.
	rule      *rules.Rule
	outcome   Outcome
	namespace *jsontree.Node
	lookups   *lookups
	// written counts the bytes that rules have merged into the object.
	written int
	owners  map[*lineage.Walker]lineage.Result

	// originals holds the names that the present rule has rewritten and is to record, by what held them.
	originals map[*jsontree.Node]original

	front              merge.Front
	additions          []addition
	results            []Result
	refusals, warnings []string
}

func (p *Policy) newRun(ctx context.Context, request *Request, cluster Cluster) *run {
	if cluster == nil {
		cluster = noCluster{}
	}
	r := &run{ctx: ctx, policy: p, request: request, cluster: cluster, write: request.write()}
	r.leeway = r.write.Leeway()
	r.vars = expr.Vars{Object: request.Object, OldObject: request.OldObject, Request: request.fields, Host: r, Now: request.Now}
	if r.vars.Now.IsZero() {
		r.vars.Now = time.Now()
	}
	r.declare()
	return r
}

func (r *run) decide(list []*rules.Rule, validating bool) (Decision, error) {
	p, request := r.policy, r.request
	r.results = make([]Result, 0, len(list))
	for _, r.rule = range list {
		if r.rule.Validates() != validating || (r.rule.Reads.Requester && request.UserUnknown) {
			continue
		}
		r.outcome = ""
		switch err := cmp.Or(r.runUnlessExempt(), request.fields.Err(), r.lookups.err()); {
		case err == nil:
		case p.Warn || r.write.IsBeingDeleted():
			r.warnf("skipped: %v", err)
			r.outcome = Faulted
		default:
			r.explain(target{}, "failed: %v", err)
			return Decision{}, &ruleError{p.Name, r.rule.Name, err}
		}
		if r.outcome != "" {
			r.results = append(r.results, Result{Rule: r.rule.Name, Outcome: r.outcome})
		}
	}
	r.dropConflicts()
	return r.decision(), nil
}

// A ruleError is a fault in one rule.
type ruleError struct {
	policy, rule string
	cause        error
}

func (e *ruleError) Error() string {
	return fmt.Sprintf("policy %q, rule %q: %v", e.policy, e.rule, e.cause)
}

func (e *ruleError) Unwrap() error { return e.cause }

// FailedRule returns the name of the rule that caused a fault, or "". Unlike
// the fault's message it never quotes the object, so it is safe to log.
func FailedRule(err error) string {
	if failure, ok := errors.AsType[*ruleError](err); ok {
		return failure.rule
	}
	return ""
}

func (r *run) runUnlessExempt() error {
	// An exemption comes first, so that it also spares a request the faults of the policy's when.
	if e := r.exemption(); e != nil {
		r.explain(target{}, "skipped: exempt: %s", cmp.Or(e.Reason, "no reason is given"))
		r.results = append(r.results, Result{r.rule.Name, Exempt, e.Reason})
		return nil
	}
	applies, err := r.policyApplies()
	if err == nil && !applies {
		r.explain(target{}, "skipped: the policy's when is false: %s", r.policy.common.When)
	}
	if !applies {
		return err
	}
	return r.runHeld()
}

func (r *run) runRule() error {
	edits := r.request.fields.Edits()
	targets := r.targetsIn(r.subject())
	// Whether a custom resource has a pod template is not known when the policy loads.
	if r.rule.NeedsPod && len(r.templates(r.subject())) == 0 {
		r.warnf("skipped: found no containers at spec, spec.template or spec.jobTemplate; check the policy's podTemplates")
		r.explain(target{}, "skipped: the object has no pod template")
		return nil
	}
	if len(targets) == 0 {
		r.explain(target{}, "skipped: each found nothing")
	}
	for _, t := range targets {
		if err := r.runOn(t); err != nil {
			if name := t.name(); name != "" {
				err = fmt.Errorf("%s: %w", name, err)
			}
			return err
		}
	}
	if r.request.fields.Edits() != edits {
		if r.outcome != Refused {
			r.outcome = Changed
		}
		r.recordOriginals()
		r.dropTwins(targets)
		for _, warning := range r.write.Rederive() {
			r.warnf("%s", warning)
		}
	}
	return nil
}

func (r *run) runOn(t target) error {
	if err := r.ctx.Err(); err != nil {
		return fmt.Errorf("the request's time is up: %w", err)
	}
	_, isLineage := r.rule.Action.(*rules.Lineage) // even a dying object's labels must not be forged
	switch isOpen := r.rule.Validates() || isLineage || t.isOpenTo(r.rule.Action) || r.mayWriteMetadata(); {
	case r.hold != nil && r.hold.Restores:
		return r.restore(t, isOpen)
	case !isOpen:
		r.explain(t, "skipped: %s", r.leeway.Reason)
		return nil
	default:
		return r.runAction(t)
	}
}

func (r *run) runAction(t target) error {
	r.vars.Item = t.node
	if r.rule.When != nil {
		holds, err := r.rule.When.Holds(&r.vars)
		if err != nil {
			return fmt.Errorf("when: %w", err)
		}
		if !holds {
			r.explain(t, "skipped: when is false: %s", r.rule.When)
			return nil
		}
	}
	r.outcome = cmp.Or(r.outcome, Passed)
	edits := t.node.Edits()
	err := r.apply(t)
	switch skip, isSkip := errors.AsType[skipped](err); {
	case isSkip:
		r.explain(t, "%s", skip)
	case err != nil:
		return err
	case t.node.Edits() != edits:
		r.explain(t, "changed the object")
	default:
		r.explain(t, "nothing to change")
	}
	return nil
}

func (r *run) apply(t target) (err error) {
	switch action := r.rule.Action.(type) {
	case *rules.Merge:
		err = r.merge(action, t)
	case *rules.Remove:
		err = r.remove(action, t)
	case *rules.Sidecar:
		err = r.addSidecar(action, t)
	case *rules.Images:
		r.rewriteImages(action, t)
	case *rules.Lineage:
		err = r.labelWithOwner(action, t.node)
	case *rules.Require:
		err = r.require(action, t)
	default:
		err = fmt.Errorf("the engine cannot run a %T", action)
	}
	return err
}

// skipped is returned by an action that leaves the object alone. It says why.
type skipped string

func (s skipped) Error() string { return string(s) }

// refuse records a reason to deny the request.
func (r *run) refuse(message string) error {
	r.refusals = appendNew(r.refusals, fmt.Sprintf("rule %q: %s", r.rule.Name, message))
	r.outcome = Refused
	return skipped("refused: " + message)
}

func (r *run) warnf(format string, args ...any) {
	warning := fmt.Sprintf("policy %q, rule %q: %s", r.policy.Name, r.rule.Name, fmt.Sprintf(format, args...))
	r.warnings = appendNew(r.warnings, warning)
}

func (r *run) explain(t target, format string, args ...any) {
	if r.request.Explain == nil {
		return
	}
	outcome := fmt.Sprintf(format, args...)
	if name := t.name(); name != "" {
		outcome = name + ": " + outcome
	}
	r.request.Explain(r.rule.Name, outcome)
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
