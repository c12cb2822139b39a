package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/merge"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

// A Turn is one run of a policy among others.
type Turn struct {
	// Entered is set if an update brings the object into the policy's match.
	Entered bool
	// OnlyMetadata keeps the rules from the rest of the object. OnlyImages runs no rules but those for images.
	OnlyMetadata, OnlyImages bool
	// Mirrors are the images rules of all the policies that the request may meet.
	Mirrors []*Images
	// Sidecars are those of the policy's earlier turns. What has been done to them since is the work of other policies.
	Sidecars []Injected
	// LaterPutsFirst, if set, reports whether a policy that comes after this one puts a container first.
	LaterPutsFirst func(container string) bool
}

// Mutate runs the rules that change the object, which must have no edits that are not committed. An error is a fault.
// The edits stay only if the verdict says that the object has changed.
func (p *Policy) Mutate(ctx context.Context, request *Request, cluster Cluster, turn Turn) (verdict Verdict, _ error) {
	defer func() {
		if !verdict.Changed {
			request.Object.Revert()
		}
	}()
	r := p.newRun(ctx, request, cluster, turn)
	r.leeway = request.Leeway()
	if turn.OnlyMetadata {
		r.leeway = apiserver.OnlyMetadata()
	}
	r.hold = request.Hold(&r.leeway)
	if err := r.runRules(request.Resource, false); err != nil {
		return Verdict{}, err
	}
	r.dropConflicts()
	if err := r.keepInSelector(); err != nil {
		return Verdict{}, err
	}
	return r.verdict(request.Object.Differs()), nil
}

// Validate runs the rules that require, of those for a resource. An error is a fault.
func (p *Policy) Validate(ctx context.Context, of resource.Name, request *Request, cluster Cluster, turn Turn) (Verdict, error) {
	r := p.newRun(ctx, request, cluster, turn)
	if err := r.runRules(of, true); err != nil {
		return Verdict{}, err
	}
	return r.verdict(false), nil
}

// A run is one policy at work on one request.
type run struct {
	Turn
	ctx     context.Context
	policy  *Policy
	request *Request
	cluster Cluster
	vars    expr.Vars
	leeway  apiserver.Leeway
	// hold is nil unless rules are changing an object that has fixed fields.
	hold *apiserver.Hold

	// applies is the result of the policy's when, once that is known.
	applies *bool

	// rule is the present one, and outcome is what it has come to so far.
	rule    *Rule
	outcome Outcome
	// written counts the bytes that rules have merged into the object.
	written int
	// built counts the bytes that they have computed since there was last room made for more.
	built, room int
	owners      map[*lineage.Walker]lineage.Result

	// labels are those of an object with a controller, as the last rule left them.
	labels string
	// originals holds the names that the present rule has rewritten and is to record, by what held them.
	originals map[*jsontree.Node]original
	// imagesAt is the count of edits after the last images rule, or -1.
	imagesAt int

	front              merge.Front
	injected           []Injected
	additions          []addition
	relabellings       []relabelling
	objections         []Objection
	results            []Result
	refusals, warnings []string
}

func (p *Policy) newRun(ctx context.Context, request *Request, cluster Cluster, turn Turn) *run {
	r := &run{Turn: turn, ctx: ctx, policy: p, request: request, cluster: cluster, imagesAt: -1}
	r.vars = expr.Vars{Object: request.Object, OldObject: request.OldObject, Request: request.Fields, Host: r, Now: request.Now}
	r.declare()
	return r
}

func (r *run) runRules(of resource.Name, validating bool) error {
	r.results = make([]Result, 0, len(r.policy.Rules[of]))
	for _, r.rule = range r.policy.Rules[of] {
		_, isImages := r.rule.Action.(*Images)
		if r.rule.Validates() != validating || (r.rule.Reads.Requester && r.request.UserUnknown) || (r.OnlyImages && !isImages) {
			continue
		}
		_, isLineage := r.rule.Action.(*Lineage)
		imagesStayLast := isLineage && r.imagesAt >= 0 && r.imagesAt == r.request.Object.Edits()
		r.outcome = ""
		err := cmp.Or(r.runUnlessExempt(), r.request.Subject().Err(), r.request.known.lookups[r.policy].err())
		if (isImages && !r.policy.Warn) || imagesStayLast {
			r.imagesAt = r.request.Object.Edits()
		}
		switch {
		case err == nil:
		case r.policy.Warn || r.policy.Spares(r.request.Write):
			r.warnf("skipped: %v", err)
			r.outcome = Faulted
		default:
			return r.fault(err)
		}
		if r.outcome != "" {
			r.results = append(r.results, Result{Rule: r.rule.Name, Outcome: r.outcome, Cause: err})
		}
	}
	return nil
}

func (r *run) fault(cause error) error {
	r.explain(target{}, "failed: %v", cause)
	return &ruleError{r.policy.Name, r.rule.Name, cause}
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
	if e, err := r.exemption(); err != nil {
		return err
	} else if e != nil {
		r.explain(target{}, "skipped: exempt: %s", cmp.Or(e.Reason, "no reason is given"))
		r.results = append(r.results, Result{Rule: r.rule.Name, Outcome: Exempt, Reason: e.Reason})
		return nil
	}
	applies, err := r.policyApplies()
	if err == nil && !applies {
		r.explain(target{}, "skipped: the policy's when is false: %s", r.policy.When)
	}
	if !applies {
		return err
	}
	if r.rule.Validates() {
		return r.runRule()
	}
	return r.runNotingLabels()
}

func (r *run) runRule() error {
	edits, names := r.request.Subject().Edits(), r.namesToFollow()
	targets := r.targetsIn(r.request.Subject())
	// Whether a custom resource has a pod template is not known when the policy loads.
	if r.rule.NeedsPod && len(r.templates(r.request.Subject())) == 0 {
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
	if r.request.Subject().Edits() == edits {
		return nil
	}
	if r.outcome != Refused {
		r.outcome = Changed
	}
	r.recordOriginals()
	r.dropTwins(targets)
	for _, warning := range r.request.Rederive() {
		r.warnf("%s", warning)
	}
	return r.follow(names)
}

func (r *run) runOn(t target) error {
	if err := r.TimeUp(); err != nil {
		return err
	}
	switch isOpen := r.rule.Validates() || t.isOpenTo(r.rule.Action) || r.mayWriteMetadata(); {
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
	err := r.rule.Action.apply(r, t)
	switch skip, isSkip := errors.AsType[skipped](err); {
	case isSkip:
		r.explain(t, "%s", skip)
	case err != nil:
		return err
	case t.node.Edits() != edits:
		r.explain(t, ChangedTheObject)
	default:
		r.explain(t, "nothing to change")
	}
	return nil
}

// ChangedTheObject is in the explanation of a rule that did.
const ChangedTheObject = "changed the object"

// skipped is returned by an action that leaves the object alone. It says why.
type skipped string

func (s skipped) Error() string { return string(s) }

// refuse records a reason to deny the request.
func (r *run) refuse(message string) error {
	r.refusals = appendRemark(r.refusals, fmt.Sprintf("rule %q: %s", r.rule.Name, message))
	r.outcome = Refused
	return skipped("refused: " + message)
}

func (r *run) warnf(format string, args ...any) {
	warning := fmt.Sprintf("policy %q, rule %q: %s", r.policy.Name, r.rule.Name, fmt.Sprintf(format, args...))
	r.warnings = appendRemark(r.warnings, warning)
}

// appendRemark keeps no more than an answer has room for, however many items an object has.
func appendRemark(remarks []string, remark string) []string {
	if len(remarks) >= maxWarnings {
		return remarks
	}
	return appendNew(remarks, remark)
}

func (r *run) explain(t target, format string, args ...any) {
	if r.request.Explain == nil {
		return
	}
	outcome := fmt.Sprintf(format, args...)
	if name := t.name(); name != "" {
		outcome = name + ": " + outcome
	}
	r.request.Explain(r.policy.Name, r.rule.Name, outcome)
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
