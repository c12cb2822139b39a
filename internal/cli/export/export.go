// Package export writes a policy as Kubernetes' own admission policies, which need no webhook.
//
// It is a second back end of the typed rules, beside package mutate. Each file here follows a part of that
// engine, and a test in test/oracle has a real API server run both. What cannot be written exactly is refused.
package export

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/engine/rules"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

// Options say how to export.
type Options struct {
	// Version is that of the mutating policies, v1 or v1beta1.
	Version string
	Exclude resource.Exclusions
	// SkipCopies exports the rules of a policy that also has copies.
	SkipCopies bool
}

// A Refusal says why a rule, or with no rule its policy, cannot be exported.
type Refusal struct{ Policy, Rule, Reason string }

// Refusals is an error.
type Refusals []Refusal

func (refusals Refusals) Error() string {
	lines := []string{"the API server cannot do exactly the same, so nothing is exported:"}
	for _, r := range refusals {
		if r.Rule == "" {
			lines = append(lines, fmt.Sprintf("policy %q: %s", r.Policy, r.Reason))
		} else {
			lines = append(lines, fmt.Sprintf("policy %q, rule %q: %s", r.Policy, r.Rule, r.Reason))
		}
	}
	return strings.Join(lines, "\n  ")
}

// Manifests returns YAML for some policies. If one cannot be exported, the error is a [Refusals].
func Manifests(ctx context.Context, sources []manifest.Source, options Options) (string, error) {
	var documents []string
	var refusals []Refusal
	for _, source := range sources {
		for p, err := range rules.Load(ctx, source.File, source.Text) {
			if err != nil {
				return "", err
			}
			if p.Name != source.Policy.Name {
				continue
			}
			e := &exporter{Options: options, policy: p, refusals: &refusals, digest: Digests(source.Text, p.Name)[0]}
			written, err := e.documents()
			if err != nil {
				return "", err
			}
			documents = append(documents, written...)
		}
	}
	if refusals != nil {
		return "", Refusals(refusals)
	}
	return strings.Join(documents, "---\n"), nil
}

type exporter struct {
	Options
	policy   *rules.Policy
	digest   string
	refusals *[]Refusal
	units    []*unit
}

// A unit is one admission policy, with its binding.
type unit struct {
	match   int
	targets []policy.Target
	body
}

// A body is what a unit does.
type body struct {
	role role
	// suffix tells it from other units with the same role and resource.
	suffix      string
	condition   code
	variables   []variable
	patch       code
	validations []validation
}

type role string

const (
	mutates role = "mutate"
	denies  role = "deny"
	// deniesLeniently is for objects that are being deleted, which no fault may strand.
	deniesLeniently role = "deny-deleted"
	warns           role = "warn"
)

func (e *exporter) refuse(reason string) {
	*e.refusals = append(*e.refusals, Refusal{Policy: e.policy.Name, Reason: reason})
}

func (e *exporter) documents() ([]string, error) {
	before := len(*e.refusals)
	if e.policy.Copies != nil && !e.SkipCopies {
		e.refuse("only Graft can make its copies; give --skip-copies to export the rules alone")
	}
	for i := range e.policy.Match {
		match := &e.policy.Match[i]
		for _, target := range match.Targets {
			e.addMutations(i, target)
			e.addValidations(i, target)
		}
		for _, guarded := range match.Guarded {
			e.addGuard(i, guarded)
		}
	}
	if e.units == nil && len(*e.refusals) == before {
		e.refuse("it has no rule that would do anything there; under mode: Warn a mutation only warns, which a mutating policy cannot")
	}
	var documents []string
	for _, u := range e.units {
		written, err := e.write(u)
		if err != nil {
			return nil, err
		}
		documents = append(documents, written...)
	}
	if documents != nil {
		documents[0] = e.header() + documents[0]
	}
	return documents, nil
}

func (e *exporter) generator(match int, target policy.Target) *generator {
	return newGenerator(e.policy, &e.policy.Match[match], target, e.refusals)
}

func (e *exporter) addMutations(match int, target policy.Target) {
	if e.policy.Warn {
		return
	}
	for _, operation := range []apiserver.Operation{apiserver.Create, apiserver.Update} {
		if !slices.Contains(target.Operations, operation) {
			continue
		}
		one := target
		one.Operations = []apiserver.Operation{operation}
		m := &mutation{generator: e.generator(match, one)}
		b := body{role: mutates, patch: m.patch()}
		b.variables = m.variables
		switch {
		case m.isUpdate():
			b.suffix = "update"
			b.condition = or("!has(oldObject.metadata.deletionTimestamp)", "object.spec != oldObject.spec",
				username+".startsWith('system:node:')")
		case !m.isPod() && slices.Contains(target.Operations, apiserver.Update):
			b.condition = not(beingDeleted)
		}
		if b.patch != "" {
			e.add(match, one, b)
		}
	}
}

func (e *exporter) addGuard(match int, guarded resource.Name) {
	target := policy.Target{Resource: guarded, Operations: []apiserver.Operation{apiserver.Update}}
	if apiserver.CarriesParent(guarded) {
		e.addValidations(match, target)
		return
	}
	g := e.generator(match, target)
	for _, g.rule = range e.policy.Rules[guarded] {
		g.refuse("scaling could break it, and only Graft can read the workload that %s is about", guarded)
	}
}

func (e *exporter) addValidations(match int, target policy.Target) {
	g := e.generator(match, target)
	verdicts := g.verdicts()
	if verdicts == nil {
		return
	}
	mayFail := slices.ContainsFunc(verdicts, func(v verdict) bool { return v.mayFail })
	mayDeny := slices.ContainsFunc(verdicts, func(v verdict) bool { return !v.warns })
	if mayDeny || (mayFail && g.match.FailsClosed() && !e.policy.Warn) {
		b := body{role: denies, validations: []validation{g.refusal(verdicts, false)}}
		if b.variables = g.variables; mayFail && g.covers(apiserver.Update) {
			b.condition = not(beingDeleted)
		}
		e.add(match, target, b)
		if b.condition != "" && mayDeny {
			lenient := []validation{g.refusal(verdicts, true)}
			e.add(match, target, body{role: deniesLeniently, condition: beingDeleted, validations: lenient, variables: g.variables})
		}
	}
	if warnings := g.warnings(verdicts); warnings != nil {
		e.add(match, target, body{role: warns, validations: warnings, variables: g.variables})
	}
}

// add gives a target to an earlier unit, if that does the same.
func (e *exporter) add(match int, target policy.Target, b body) {
	b.variables = b.usedVariables()
	for _, u := range e.units {
		if u.match == match && u.role == b.role && u.condition == b.condition && u.patch == b.patch &&
			slices.Equal(u.variables, b.variables) && slices.Equal(u.validations, b.validations) {
			u.addTarget(target)
			return
		}
	}
	e.units = append(e.units, &unit{match, []policy.Target{target}, b})
}

func (u *unit) addTarget(target policy.Target) {
	if last := &u.targets[len(u.targets)-1]; last.Resource == target.Resource {
		last.Operations = slices.Concat(last.Operations, target.Operations)
	} else {
		u.targets = append(u.targets, target)
	}
}

func (b body) usedVariables() (used []variable) {
	uses := b.patch
	for _, v := range b.validations {
		uses += " " + v.holds + " " + v.message
	}
	for _, v := range slices.Backward(b.variables) {
		if strings.Contains(string(uses), "variables."+v.name) {
			used, uses = append(used, v), uses+" "+v.code
		}
	}
	slices.Reverse(used)
	return used
}

func (e *exporter) name(u *unit) string {
	first := u.targets[0].Resource
	of := strings.NewReplacer("/", "-", "*", "all").Replace(first.String())
	return strings.Join([]string{"graft", e.policy.Name, fmt.Sprint("match-", u.match), of, cmp.Or(u.suffix, string(u.role))}, ".")
}

func (e *exporter) header() string {
	lines := []string{fmt.Sprintf("Exported from the Graft policy %q. Change that and export it again; do not edit this.", e.policy.Name)}
	switch {
	case e.policy.Mutates && e.policy.Warn:
		lines = append(lines, "Under mode: Warn its mutations only warn. A mutating policy cannot warn, so they are left out.")
	case e.policy.Mutates:
		lines = append(lines, "A mutating policy cannot warn. Where Graft would warn that it left something out, this says nothing.")
	}
	if _, matchesPods := e.policy.Rules[resource.Pods]; matchesPods && e.policy.Validates {
		lines = append(lines, "Pods are judged when they are created. Only Graft also warns, earlier, when their workload is applied.")
	}
	if e.policy.Copies != nil {
		lines = append(lines, "The policy's copies are left out. Keep a policy with them in Graft, or make them in another way.")
	}
	return "# " + strings.Join(lines, "\n# ") + "\n"
}
