// Package doctor finds the admission webhooks that can take a cluster down.
//
// It gathers a [Snapshot] of a cluster or of manifests, and examines that with
// pure rules. A rule does not match patterns in a configuration. It asks whether
// the API server would send some request to the webhook.
//
// Each rule is a function, with a row in the table in rules.go.
package doctor

import (
	"cmp"
	"slices"
	"strings"
	"time"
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
}

// A Gap is a rule that could not be checked for a webhook.
type Gap struct {
	ID      string `json:"id"`
	Webhook string `json:"webhook"`
	Reason  string `json:"reason"`
}

// A Report is the result of an examination. Its JSON is a public format.
type Report struct {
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
	return ids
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
}

// Examine applies every rule to every webhook. The worst findings come first.
func Examine(snapshot *Snapshot, options Options) *Report {
	e := &exam{Snapshot: snapshot, Options: options, backends: map[string]*backend{}, gates: map[gate]answer{}}
	report := &Report{Webhooks: len(e.webhooks), Findings: []Finding{}, NotChecked: []Gap{}}
	for _, kind := range []string{mutatingConfigurations, validatingConfigurations} {
		if reason := e.unread[listing{kind: kind}]; reason != "" {
			report.NotChecked = append(report.NotChecked, Gap{"all", kind, reason})
		}
	}
	for _, w := range e.webhooks {
		e.examine(w, report)
	}
	order := IDs()
	slices.SortStableFunc(report.Findings, func(a, b Finding) int {
		rank := func(f Finding) Severity {
			if f.Now {
				return Error + 1
			}
			return f.Severity
		}
		return cmp.Or(cmp.Compare(rank(b), rank(a)), strings.Compare(a.Configuration, b.Configuration),
			cmp.Compare(slices.Index(order, a.ID), slices.Index(order, b.ID)))
	})
	return report
}

func (e *exam) examine(w *webhook, report *Report) {
	verdicts := e.judge(w)
	excludeTogether(w, verdicts)
	for _, v := range verdicts {
		if v.notChecked != "" {
			report.NotChecked = append(report.NotChecked, Gap{v.id, w.Name, v.notChecked})
			continue
		}
		report.Findings = append(report.Findings, Finding{
			ID: v.id, Severity: v.severity, Kind: string(w.config.Kind), Configuration: w.config.Name, Webhook: w.Name,
			Evidence: v.evidence, Fix: v.fix, Commands: e.commandLines(v), Now: v.now,
		})
	}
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
		if r.foldable && v != nil && !v.now && root != nil && !e.ignores(catchAllID, w) && (v.uncertain || !root.uncertain) {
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
		v.id = r.id
		if r.id == catchAllID && folded != nil {
			v.evidence += " That also causes " + strings.Join(folded, ", ") + "."
		}
		verdicts = append(verdicts, v)
	}
	return verdicts
}
