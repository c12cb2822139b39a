package mutate

import (
	"encoding/base64"
	"fmt"
	"strings"

	"graft.sh/graft/internal/display"
	"graft.sh/graft/internal/jsontree"
)

// A Decision allows a request, perhaps with a patch, or denies it. The third
// answer, a fault, is an error.
type Decision struct {
	// Patch is a JSON Patch, or nil.
	Patch []byte
	// Denial says why the request is refused. It is empty if it is allowed.
	Denial   string
	Warnings []string
	// Rules names the rules that changed or refused the request.
	Rules []string
	// Results has one item for each rule that reached its action, or from which the request is exempt.
	Results []Result
}

// A Result is what one rule came to.
type Result struct {
	Rule    string
	Outcome Outcome
	// Reason is that of an exemption.
	Reason string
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
	// Faulted is for a rule that failed and was skipped. Any other fault is an error, and no Decision.
	Faulted Outcome = "fault"
)

func (r *run) decision() Decision {
	d := Decision{Warnings: r.warnings, Results: r.results}
	patch := r.request.Object.Patch()
	if patch == nil || (r.refusals != nil && !r.policy.Warn) {
		d.reword(Changed, Passed)
	}
	switch {
	case r.policy.Warn:
		for _, refusal := range r.refusals {
			d.Warnings = append(d.Warnings, fmt.Sprintf("policy %q would refuse this: %s", r.policy.Name, refusal))
		}
		if names := d.rulesThat(Changed); names != nil {
			warning := fmt.Sprintf("policy %q would change this, by rules %s", r.policy.Name, strings.Join(names, ", "))
			d.Warnings = append(d.Warnings, warning)
		}
		d.reword(Changed, WouldChange)
		d.reword(Refused, WouldRefuse)
	case r.refusals != nil:
		d.Denial, d.Rules = fmt.Sprintf("policy %q, %s", r.policy.Name, strings.Join(r.refusals, "; ")), d.rulesThat(Refused)
	case patch != nil:
		d.Patch, d.Rules = patch, d.rulesThat(Changed)
	}
	return d
}

func (d *Decision) reword(from, to Outcome) {
	for i := range d.Results {
		if d.Results[i].Outcome == from {
			d.Results[i].Outcome = to
		}
	}
}

func (d *Decision) rulesThat(outcome Outcome) (names []string) {
	for _, result := range d.Results {
		switch {
		case result.Outcome != outcome:
		case result.Reason != "":
			names = append(names, fmt.Sprintf("%s (%s)", result.Rule, oneLine(result.Reason, maxWarningLength)))
		default:
			names = append(names, result.Rule)
		}
	}
	return names
}

// The API server truncates all warnings once they pass 4096 characters together.
const (
	maxWarningsLength = 4096
	maxWarningLength  = 256
)

// AppendReview appends the AdmissionReview that answers r.
func (d *Decision) AppendReview(buf []byte, r *Request) []byte {
	buf = append(buf, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":`...)
	buf = r.fields.Get("uid").AppendJSON(buf)
	if d.Denial == "" {
		buf = append(buf, `,"allowed":true`...)
	} else {
		buf = append(buf, `,"allowed":false,"status":{"code":403,"reason":"Forbidden","message":`...)
		buf = append(jsontree.AppendQuoted(buf, oneLine(d.Denial, 4096)), '}')
	}
	if d.Patch != nil {
		buf = append(buf, `,"patchType":"JSONPatch","patch":"`...)
		buf = append(base64.StdEncoding.AppendEncode(buf, d.Patch), '"')
	}
	buf = d.appendAudit(buf)
	if len(d.Warnings) > 0 {
		buf = append(buf, `,"warnings":[`...)
		room := maxWarningsLength
		for _, warning := range d.Warnings {
			line := oneLine(warning, maxWarningLength)
			if room -= len(line); room < 0 {
				break
			}
			buf = append(jsontree.AppendQuoted(buf, line), ',')
		}
		buf[len(buf)-1] = ']'
	}
	return append(buf, "}}"...)
}

// appendAudit appends the annotations for the audit log, if there are any.
func (d *Decision) appendAudit(buf []byte) []byte {
	const maxAnnotation = 4096
	next := `,"auditAnnotations":{"`
	annotate := func(key string, rules []string) {
		if len(rules) > 0 {
			buf = append(append(append(buf, next...), key...), `":`...)
			buf = jsontree.AppendQuoted(buf, oneLine(strings.Join(rules, ","), maxAnnotation))
			next = `,"`
		}
	}
	start := len(buf)
	if d.Denial == "" {
		annotate("changed-by", d.Rules)
	} else {
		annotate("refused-by", d.Rules)
	}
	annotate("warned-by", d.rulesThat(Warned))
	annotate("would-change", d.rulesThat(WouldChange))
	annotate("would-refuse", d.rulesThat(WouldRefuse))
	annotate("failed", d.rulesThat(Faulted))
	annotate("exempt", d.rulesThat(Exempt))
	if len(buf) == start {
		return buf
	}
	return append(buf, '}')
}

// oneLine makes text fit a header. The API server silently drops a warning that
// holds a control character.
func oneLine(text string, limit int) string {
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit-3], "") + "..."
	}
	return display.Line(text)
}
