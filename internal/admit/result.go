package admit

import (
	"slices"
	"time"

	"graft.sh/graft/internal/engine"
)

// A Result is what a set of policies made of a request.
type Result struct {
	// Patch is a JSON Patch, or nil.
	Patch    []byte
	Warnings []string
	// Fault is the first of a policy that fails closed.
	Fault error
	// Reports has one item for each policy that matched.
	Reports []*Report
}

// A Report is what one policy came to, however often it ran.
type Report struct {
	Policy  *engine.Policy
	Results []engine.Result
	Denial  string
	// Fault is that of its last run. Ignored is set if its failurePolicy let the request go on.
	Fault   error
	Ignored bool
	Took    time.Duration
}

// add takes in the results of one run. That a rule found nothing more to do says less than what it did before.
func (r *Report) add(results []engine.Result) {
	if r.Results == nil {
		r.Results = results
		return
	}
	for _, result := range results {
		switch at := slices.IndexFunc(r.Results, func(earlier engine.Result) bool { return earlier.Rule == result.Rule }); {
		case at < 0:
			r.Results = append(r.Results, result)
		case result.Outcome != engine.Passed && (result.Outcome != engine.Exempt || r.Results[at].Outcome != engine.Changed):
			r.Results[at] = result
		}
	}
}

// AllResults returns the Results, with the rule of the Fault.
func (r *Report) AllResults() []engine.Result {
	rule := engine.FailedRule(r.Fault)
	if rule == "" {
		return r.Results
	}
	others := slices.DeleteFunc(slices.Clone(r.Results), func(result engine.Result) bool { return result.Rule == rule })
	return append(others, engine.Result{Rule: rule, Outcome: engine.Faulted, Cause: r.Fault})
}

func (r *Result) warn(warnings ...string) {
	for _, warning := range warnings {
		if !slices.Contains(r.Warnings, warning) {
			r.Warnings = append(r.Warnings, warning)
		}
	}
}

// Denials returns why policies refuse the request.
func (r *Result) Denials() (denials []string) {
	for _, report := range r.Reports {
		if report.Denial != "" {
			denials = append(denials, report.Denial)
		}
	}
	return denials
}

// Refusals returns the denials, and the faults that are not ignored.
func (r *Result) Refusals() (refusals []string) {
	for _, report := range r.Reports {
		if report.Denial != "" {
			refusals = append(refusals, report.Denial)
		} else if report.Fault != nil && !report.Ignored {
			refusals = append(refusals, report.Fault.Error())
		}
	}
	return refusals
}

// Allows reports whether the request may go on.
func (r *Result) Allows() bool {
	return r.Fault == nil && !slices.ContainsFunc(r.Reports, func(report *Report) bool { return report.Denial != "" })
}

// Faults returns the reports of the policies that failed, whether or not that is ignored.
func (r *Result) Faults() (failed []*Report) {
	for _, report := range r.Reports {
		if report.Fault != nil {
			failed = append(failed, report)
		}
	}
	return failed
}

// RulesThat names the rules that came to one of some outcomes, as POLICY/RULE.
func (r *Result) RulesThat(outcomes ...engine.Outcome) (names []string) {
	for _, report := range r.Reports {
		for _, result := range report.AllResults() {
			if slices.Contains(outcomes, result.Outcome) {
				names = append(names, report.Policy.Name+"/"+result.Rule)
			}
		}
	}
	return names
}
