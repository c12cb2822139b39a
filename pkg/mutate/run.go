package mutate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/rules"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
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

	rule      *rules.Rule
	namespace *jsontree.Node
	lookups   *lookups
	// written counts the bytes that rules have merged into the object.
	written int
	owners  map[*lineage.Walker]lineage.Result

	additions            []addition
	changedBy, refusedBy []string
	refusals, warnings   []string
}

func (p *Policy) newRun(ctx context.Context, request *Request, cluster Cluster) *run {
	if cluster == nil {
		cluster = noCluster{}
	}
	r := &run{ctx: ctx, policy: p, request: request, cluster: cluster, write: request.write()}
	r.leeway = r.write.Leeway()
	r.vars = expr.Vars{Object: request.Object, OldObject: request.OldObject, Request: request.fields, Host: r}
	return r
}

func (r *run) decide(list []*rules.Rule, validating bool) (Decision, error) {
	p, request := r.policy, r.request
	for _, r.rule = range list {
		if r.rule.Validates() != validating || (r.rule.Reads.Requester && request.UserUnknown) {
			continue
		}
		switch err := cmp.Or(r.runHeld(), request.fields.Err()); {
		case err == nil:
		case p.Warn || r.write.IsBeingDeleted():
			r.warnf("skipped: %v", err)
		default:
			r.explain(target{}, "failed: %v", err)
			return Decision{}, &ruleError{p.Name, r.rule.Name, err}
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

func (r *run) runRule() error {
	edits := r.request.fields.Edits()
	targets := r.targetsIn(r.subject())
	// Whether a custom resource has a pod template is not known when the policy loads.
	if r.rule.NeedsPod && pod.Spec(r.subject()) == nil {
		r.warnf("skipped: found no containers at spec, spec.template or spec.jobTemplate; give each the path of their list")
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
		r.changedBy = append(r.changedBy, r.rule.Name)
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
	switch isOpen := r.rule.Validates() || isLineage || t.isOpenTo(r.rule.Action); {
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
		r.remove(action, t)
	case *rules.Sidecar:
		err = r.addSidecar(action)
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
	r.refusedBy = appendNew(r.refusedBy, r.rule.Name)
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

func (r *run) decision() Decision {
	d := Decision{Warnings: r.warnings}
	patch := r.request.Object.Patch()
	switch {
	case r.policy.Warn:
		for _, refusal := range r.refusals {
			d.Warnings = append(d.Warnings, fmt.Sprintf("policy %q would refuse this: %s", r.policy.Name, refusal))
		}
		if patch != nil {
			names := strings.Join(r.changedBy, ", ")
			d.Warnings = append(d.Warnings, fmt.Sprintf("policy %q would change this, by rules %s", r.policy.Name, names))
		}
	case r.refusals != nil:
		d.Denial, d.Rules = fmt.Sprintf("policy %q, %s", r.policy.Name, strings.Join(r.refusals, "; ")), r.refusedBy
	case patch != nil:
		d.Patch, d.Rules = patch, r.changedBy
	}
	return d
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
