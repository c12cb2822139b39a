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
	// Commands make the fix in a cluster, where commands can.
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

// An exam is one examination in progress.
type exam struct {
	*Snapshot
	now time.Time
	// These are worked out once, on first use.
	backends map[string]*backend
	gates    map[gate]answer
	chains   map[*webhook]*verdict
}

// Examine applies every rule to every webhook. The worst findings come first.
func Examine(snapshot *Snapshot, now time.Time) *Report {
	e := &exam{Snapshot: snapshot, now: now, backends: map[string]*backend{}, gates: map[gate]answer{}}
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
	narrowed := w.withoutCatchAll()
	var folded []string
	for _, r := range rules {
		v := r.check(e, w)
		// What the wildcard alone causes is part of the catch-all's finding. A
		// deadlock that is happening cannot wait for that to be read.
		if r.foldable && narrowed != w && v != nil && !v.now {
			if rest := r.check(e, narrowed); rest == nil || rest.notChecked != "" {
				if v.notChecked == "" {
					folded = append(folded, r.id)
				}
				v = rest
			}
		}
		switch {
		case v == nil:
		case v.notChecked != "":
			report.NotChecked = append(report.NotChecked, Gap{r.id, w.Name, v.notChecked})
		default:
			if r.id == catchAllID && folded != nil {
				v.evidence += " That also causes " + strings.Join(folded, ", ") + "."
			}
			if !e.live {
				v.commands = nil // the manifest is what must change
			}
			report.Findings = append(report.Findings, Finding{
				ID: r.id, Severity: v.severity, Kind: string(w.config.Kind), Configuration: w.config.Name, Webhook: w.Name,
				Evidence: v.evidence, Fix: v.fix, Commands: v.commands, Now: v.now,
			})
		}
	}
}
