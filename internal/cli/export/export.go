// Package export writes a policy as Kubernetes' own admission policies, which need no webhook.
//
// It is a second back end of the typed rules, beside package engine. Each file here follows a part of that,
// and a test in test/oracle has a real API server run both. What cannot be written exactly is refused.
package export

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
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
func Manifests(sources []manifest.Source, options Options) (string, error) {
	var policies []*engine.Policy
	for _, source := range sources {
		policies = append(policies, source.Policy)
	}
	var documents []string
	var refusals []Refusal
	set := admit.NewSet(policies...)
	for _, source := range sources {
		digest := Digests(source.Text, source.Policy.Name)[0]
		e := &exporter{Options: options, policy: source.Policy, set: set, refusals: &refusals, digest: digest}
		written, err := e.documents()
		if err != nil {
			return "", err
		}
		documents = append(documents, written...)
	}
	if refusals != nil {
		return "", Refusals(refusals)
	}
	return strings.Join(documents, "---\n"), nil
}

type exporter struct {
	Options
	policy *engine.Policy
	// set has all the policies that are exported together.
	set      *admit.Set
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
	// deniesLeniently is for the release of an object that is being deleted, which no fault may strand.
	deniesLeniently role = "deny-deleted"
	// deniesMarked is for an object that a mutation has marked, having no other way to refuse it.
	deniesMarked role = "deny-marked"
	warns        role = "warn"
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
			e.addValidations(i, target, yes)
		}
		for _, guard := range match.Guards {
			e.addGuard(i, guard)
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
		m := &mutation{generator: e.generator(match, one), mirrors: e.set.Mirrors(target.Resource)}
		b := body{role: mutates, condition: yes, patch: m.patch()}
		if b.variables = m.variables; operation == apiserver.Update && pod.IsSelected(target.Resource) {
			b.suffix = "update"
		}
		if m.isUpdate() || (!m.isPod() && slices.Contains(target.Operations, apiserver.Update)) {
			b.condition = not(spares(e.policy))
		}
		if b.patch != "" {
			e.add(match, one, b)
		}
		if m.marks {
			e.add(match, one, body{role: deniesMarked, condition: yes, validations: []validation{m.isUnmarked()}})
		}
	}
}

func (e *exporter) addGuard(match int, guard policy.Guard) {
	target := policy.Target{
		Resource: guard.Resource, Operations: apiserver.OperationsOn(guard.Resource), Version: e.policy.VersionOf(guard.Parent),
	}
	condition := code(cmp.Or(admit.ConditionOf(guard), string(yes)))
	switch {
	case apiserver.CarriesParent(guard.Resource):
		e.addValidations(match, target, condition)
	case guard.Resource.Subresource == "scale":
		g := e.generator(match, target)
		for _, g.rule = range e.policy.Rules[guard.Resource] {
			g.refuse("scaling could break it, and only Graft can read the object that %s is about", guard.Resource)
		}
	case !e.policy.Warn:
		e.guardBindings(match, target, guard, condition)
	}
}

// guardBindings refuses a Binding that passes on to its Pod what a rule goes by, since the Pod cannot be read.
func (e *exporter) guardBindings(match int, target policy.Target, guard policy.Guard, condition code) {
	rules := e.policy.Rules[guard.Resource]
	first := slices.IndexFunc(rules, mayDeny)
	if first < 0 {
		return
	}
	g := e.generator(match, target)
	g.rule = rules[first]
	var lacks []code
	for _, keys := range guard.Paths {
		switch given := g.object.at(keys...); {
		case len(keys) == 2 && keys[1] == "labels":
			lacks = append(lacks, codef("%s.all(key, key in %s)", given.or("{}"), quoteAll(apiserver.TopologyLabels()...)))
		case keys[1] == "labels" && slices.Contains(apiserver.TopologyLabels(), keys[2]):
			g.refuse("the policy reads the label %s, which a Pod gets as it is bound, and only Graft can read that Pod; %s",
				keys[2], onlyCreate)
		default:
			lacks = append(lacks, not(given.exists()))
		}
	}
	const refusal = "policy %q: this Binding would give its Pod a label or an annotation that a rule goes by; set that on the Pod"
	check := validation{holds: and(lacks...), fallback: fmt.Sprintf(refusal, e.policy.Name)}
	e.add(match, target, body{role: denies, condition: condition, validations: []validation{check}})
}

// addValidations is for the requests of which a condition holds.
func (e *exporter) addValidations(match int, target policy.Target, condition code) {
	g := e.generator(match, target)
	verdicts := g.verdicts()
	if verdicts == nil {
		return
	}
	mayFail := slices.ContainsFunc(verdicts, func(v verdict) bool { return v.mayFail })
	canDeny := slices.ContainsFunc(verdicts, func(v verdict) bool { return !v.warns })
	if canDeny || (mayFail && g.match.FailsClosed() && !e.policy.Warn) {
		isLenient := no
		if mayFail && g.covers(apiserver.Update) {
			isLenient = spares(e.policy)
		}
		strict := []validation{g.refusal(verdicts, false)}
		e.add(match, target, body{role: denies, condition: and(condition, not(isLenient)), validations: strict, variables: g.variables})
		if isLenient != no && canDeny {
			lenient := []validation{g.refusal(verdicts, true)}
			condition := and(condition, isLenient)
			e.add(match, target, body{role: deniesLeniently, condition: condition, validations: lenient, variables: g.variables})
		}
	}
	if warnings := g.warnings(verdicts); warnings != nil {
		e.add(match, target, body{role: warns, condition: condition, validations: warnings, variables: g.variables})
	}
}

func mayDeny(rule *engine.Rule) bool {
	q, requires := rule.Action.(*engine.Require)
	return requires && !q.Warn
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
	if slices.ContainsFunc(e.policy.Rules[resource.Pods], addsSidecar) {
		lines = append(lines, "Export it together with any policy that points images at a mirror, or it may put the sidecar's image back.")
	}
	if e.policy.Copies != nil {
		lines = append(lines, "The policy's copies are left out. Keep a policy with them in Graft, or make them in another way.")
	}
	return "# " + strings.Join(lines, "\n# ") + "\n"
}
