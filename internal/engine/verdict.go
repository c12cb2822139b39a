package engine

import (
	"fmt"
	"strings"
)

// A Verdict is what one policy made of a request, unless that was a fault.
type Verdict struct {
	// Changed is set if the object has changed.
	Changed bool
	// Denial says why the request is refused. It is empty if it is allowed.
	Denial   string
	Warnings []string
	// Results has one item for each rule that reached its action, or from which the request is exempt.
	Results    []Result
	Objections []Objection
	// Sidecars are those that the policy has added, or made its own.
	Sidecars []Injected
	// ImagesAt is the count of the object's edits after the last images rule, or -1 if there is none.
	ImagesAt int
}

// An Objection refuses the request, unless it is met once all the policies have run.
type Objection struct {
	Rule, Denial string
	IsMet        func() bool
}

// object is like refuse, for what later rules may mend.
func (r *run) object(message string, isMet func() bool) {
	if r.policy.Warn {
		_ = r.refuse(message) // it returns only an explanation
		return
	}
	denial := fmt.Sprintf("policy %q, rule %q: %s", r.policy.Name, r.rule.Name, message)
	r.objections = append(r.objections, Objection{r.rule.Name, denial, isMet})
}

// A Result is what one rule came to.
type Result struct {
	Rule    string
	Outcome Outcome
	// Reason is that of an exemption, and Cause that of a rule that Faulted.
	Reason string
	Cause  error
}

// An Outcome is a word for what a rule did.
type Outcome string

// The outcomes. Under mode: Warn, WouldChange and WouldRefuse take the place of Changed and Refused.
const (
	Passed      Outcome = "passed"
	Changed     Outcome = "changed"
	Refused     Outcome = "refused"
	Warned      Outcome = "warned"
	WouldChange Outcome = "would_change"
	WouldRefuse Outcome = "would_refuse"
	Exempt      Outcome = "exempt"
	Faulted     Outcome = "fault"
)

func (r *run) verdict(changed bool) Verdict {
	v := Verdict{Warnings: r.warnings, Results: r.results, ImagesAt: r.imagesAt}
	if !changed || (r.refusals != nil && !r.policy.Warn) {
		Reword(v.Results, Changed, Passed)
	}
	switch {
	case r.policy.Warn:
		for _, refusal := range r.refusals {
			v.Warnings = append(v.Warnings, fmt.Sprintf("policy %q would refuse this: %s", r.policy.Name, refusal))
		}
		if names := RulesThat(v.Results, Changed); names != nil {
			warning := fmt.Sprintf("policy %q would change this, by rules %s", r.policy.Name, strings.Join(names, ", "))
			v.Warnings = append(v.Warnings, warning)
		}
		Reword(v.Results, Changed, WouldChange)
		Reword(v.Results, Refused, WouldRefuse)
	case r.refusals != nil:
		v.Denial = fmt.Sprintf("policy %q, %s", r.policy.Name, strings.Join(r.refusals, "; "))
	default:
		v.Changed, v.Objections, v.Sidecars = changed, r.objections, r.injected
	}
	return v
}

// Reword gives the results that have one outcome another.
func Reword(results []Result, from, to Outcome) {
	for i := range results {
		if results[i].Outcome == from {
			results[i].Outcome = to
		}
	}
}

// RulesThat names the rules that have an outcome.
func RulesThat(results []Result, outcome Outcome) (names []string) {
	for _, result := range results {
		if result.Outcome == outcome {
			names = append(names, result.Rule)
		}
	}
	return names
}
