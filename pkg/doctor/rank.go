package doctor

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/kube/resource"
)

// A result is one finding about one webhook.
type result struct {
	*verdict
	webhook *webhook
	reach   int
}

func (e *exam) record(w *webhook, verdicts []*verdict) {
	reach := sync.OnceValue(func() int { return e.reach(w) })
	for _, v := range verdicts {
		if v.notChecked == "" {
			e.results = append(e.results, result{v, w, reach()})
		} else if gap := (Gap{v.id, w.Name, v.notChecked}); len(e.gaps) == 0 || e.gaps[len(e.gaps)-1] != gap {
			e.gaps = append(e.gaps, gap)
		}
	}
}

// reach scores how much of a cluster's work a webhook gates. Pods count most, and a webhook that
// ordinary objects must opt in to counts least.
func (e *exam) reach(w *webhook) (score int) {
	const byDefault, pods, closed = 10, 20, 4
	for _, t := range resource.Builtins() {
		for _, req := range each(anywhere(admin), changes, t.Name().String()) {
			if e.ask(w, req).certainty == no {
				continue
			}
			points := 1
			req.anywhere = false
			if e.ask(w, req).certainty != no {
				points = byDefault
			}
			if t.Name() == resource.Pods {
				points *= pods
			}
			score += points
		}
	}
	score = max(score, len(w.Rules)) // custom resources
	if w.failsClosed() {
		score *= closed
	}
	return score
}

// findings ranks the results, and folds those that one backend gives to several webhooks into the first.
func (e *exam) findings() []Finding {
	order := IDs()
	urgency := func(r result) Severity {
		if r.now {
			return Error + 1
		}
		return r.severity
	}
	slices.SortStableFunc(e.results, func(a, b result) int {
		return cmp.Or(cmp.Compare(urgency(b), urgency(a)), cmp.Compare(b.reach, a.reach),
			strings.Compare(a.webhook.config.Name, b.webhook.config.Name),
			cmp.Compare(slices.Index(order, a.id), slices.Index(order, b.id)))
	})
	type problem struct {
		id, host, evidence, fix string
		severity                Severity
	}
	findings, first := []Finding{}, map[problem]int{}
	for _, r := range e.results {
		w, commands := r.webhook, e.commandLines(r.verdict)
		subject := Subject{string(w.config.Kind), w.config.Name, w.Name}
		key := problem{r.id, webhookconfig.Host(w.Entry), r.evidence, r.fix, r.severity}
		if i, seen := first[key]; seen && r.shared {
			f := &findings[i]
			f.Also = append(f.Also, subject)
			f.Commands = append(f.Commands, slices.DeleteFunc(commands, func(c string) bool { return slices.Contains(f.Commands, c) })...)
			continue
		}
		first[key] = len(findings)
		findings = append(findings, Finding{
			ID: r.id, Severity: r.severity, Kind: subject.Kind, Configuration: subject.Configuration, Webhook: subject.Webhook,
			Evidence: r.evidence, Fix: r.fix, Commands: commands, Now: r.now, Cause: r.cause,
		})
	}
	return findings
}
