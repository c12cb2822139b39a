// Package doctor finds the admission webhooks that can take a cluster down.
//
// It gathers a [Snapshot] of a cluster or of manifests, and examines that with
// pure rules. A rule does not match patterns in a configuration. It asks whether
// the API server would send some request to the webhook.
//
// Each rule is a function, with a row in the table in rules.go.
package doctor

import (
	"slices"
	"strings"
	"time"

	"graft.sh/graft/internal/control/webhookconfig"
)

// Severity is how much a finding matters.
type Severity int

// The severities.
const (
	Info Severity = iota
	Warning
	Error
)

func (s Severity) String() string { return [...]string{"info", "warning", "error"}[s] }

// MarshalText gives the severity's name.
func (s Severity) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// A Finding is one problem with one webhook.
type Finding struct {
	ID       string   `json:"id"`
	Severity Severity `json:"severity"`
	// Kind and Configuration name the object that holds the webhook.
	Kind          string `json:"kind"`
	Configuration string `json:"configuration"`
	Webhook       string `json:"webhook"`
	Evidence      string `json:"evidence"`
	Fix           string `json:"fix"`
	// Commands are kubectl commands that apply the fix. Not every fix has them.
	Commands []string `json:"commands,omitempty"`
	// Now is set for a deadlock that is happening.
	Now bool `json:"now,omitempty"`
	// Cause is the rule that a conversion webhook or an APIService fails, such as no-endpoints.
	Cause string `json:"cause,omitempty"`
	// Also lists the other webhooks that have this same problem with the same backend.
	Also []Subject `json:"also,omitempty"`
}

// A Subject is what a finding is about.
type Subject struct {
	Kind          string `json:"kind"`
	Configuration string `json:"configuration"`
	Webhook       string `json:"webhook"`
}

// A Gap is a rule that could not be checked for a webhook.
type Gap struct {
	ID      string `json:"id"`
	Webhook string `json:"webhook"`
	Reason  string `json:"reason"`
}

// A Report is the result of an examination. Its JSON is a public format.
type Report struct {
	// Webhooks counts the admission webhooks.
	Webhooks   int       `json:"webhooks"`
	Findings   []Finding `json:"findings"`
	NotChecked []Gap     `json:"notChecked"`
}

// IDs returns the id of every rule.
func IDs() []string {
	ids := make([]string, len(rules))
	for i, r := range rules {
		ids[i] = r.id
	}
	return append(ids, conversionID, apiServiceID, admissionPolicyID)
}

// Options configure an examination.
type Options struct {
	// Now is the time by which certificates are judged.
	Now time.Time
	// Ignore leaves out rules: ID, or ID:NAME for one webhook or configuration.
	Ignore []string
	// KubectlFlags make the findings' commands reach the cluster that was examined.
	KubectlFlags []string
}

// An exam is one examination in progress.
type exam struct {
	*Snapshot
	Options
	// These are worked out once, on first use.
	backends map[string]*backend
	gates    map[gate]answer
	chains   map[*webhook]*verdict

	results []result
	gaps    []Gap
}

// Examine applies every rule to every webhook. The worst findings come first and, among equals,
// those of the webhooks that gate the most.
func Examine(snapshot *Snapshot, options Options) *Report {
	e := &exam{Snapshot: snapshot, Options: options, backends: map[string]*backend{}, gates: map[gate]answer{}, gaps: []Gap{}}
	for _, unseen := range []struct{ id, kind string }{
		{"all", mutatingConfigurations}, {"all", validatingConfigurations},
		{conversionID, crds}, {apiServiceID, apiServices}, {admissionPolicyID, admissionPolicies},
	} {
		if reason := e.unread[listing{kind: unseen.kind}]; reason != "" && !slices.Contains(e.Ignore, unseen.id) {
			e.gaps = append(e.gaps, Gap{unseen.id, unseen.kind, reason})
		}
	}
	for _, w := range e.webhooks {
		verdicts := e.judge(w)
		excludeTogether(w, verdicts)
		e.record(w, verdicts)
	}
	for _, w := range e.servers {
		e.record(w, e.judgeServer(w))
	}
	for i := range e.policies {
		e.record(e.judgePolicy(&e.policies[i]))
	}
	for _, config := range e.empty {
		w := newWebhook(config, webhookconfig.Entry{})
		if v := registeredAtRunTime(e, w); v != nil && !e.ignores(runTimeID, w) {
			v.id = runTimeID
			e.record(w, []*verdict{v})
		}
	}
	return &Report{Webhooks: len(e.webhooks), Findings: e.findings(), NotChecked: e.gaps}
}

func (e *exam) ignores(id string, w *webhook) bool {
	return slices.ContainsFunc(e.Ignore, func(ignored string) bool {
		return ignored == id || ignored == id+":"+w.Name || ignored == id+":"+w.config.Name
	})
}

// judge applies the rules to one webhook.
//
// A wildcard in a webhook's rules trips many checks at once. So a finding that would go away without
// the wildcard is folded into the catch-all finding, provided that catch-all is reported and is at
// least as certain.
func (e *exam) judge(w *webhook) (verdicts []*verdict) {
	root := catchAll(e, w)
	narrowed := w.withoutCatchAll()
	var folded []string
	for _, r := range rules {
		if e.ignores(r.id, w) {
			continue
		}
		v := r.check(e, w)
		// A deadlock that is happening now is urgent, so it is never folded.
		if r.about == aboutMatch && v != nil && !v.now && root != nil && !e.ignores(catchAllID, w) && (v.uncertain || !root.uncertain) {
			if rest := r.check(e, narrowed); rest == nil || rest.notChecked != "" {
				if v.notChecked == "" {
					folded = append(folded, r.id)
				}
				v = rest
			}
		}
		if v == nil {
			continue
		}
		v.id, v.shared = r.id, r.about == aboutBackend
		if r.id == catchAllID && folded != nil {
			v.evidence += " That also causes " + strings.Join(folded, ", ") + "."
		}
		verdicts = append(verdicts, v)
	}
	return verdicts
}
