package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/kube/resource"
)

// These rules are about how long a webhook that hangs can hold up a request.

// writeBudget is how many seconds the API server gives a whole write.
const writeBudget = 34

func longTimeout(e *exam, w *webhook) *verdict {
	seconds := *w.TimeoutSeconds
	if seconds <= 10 {
		return nil
	}
	v := found(Info, "Its timeout is %d s, and each request waits that long if it hangs.", seconds)
	critical := e.askAny(w, slices.Concat(systemPods(), leaseWrites(), e.criticalRequests(), bootstrapRBAC()))
	if seconds >= 30 {
		v.severity = Warning
	} else if seconds > 15 && critical.certainty == yes {
		v.severity = Warning
		v.evidence += " That includes the cluster's own writes of " + critical.resources() + "."
	}
	return v.fixedBySetting(w, "timeoutSeconds", "10", ", or less")
}

// A chain is the webhooks that hold up one request: the mutating ones, which run
// in turn, and the slowest validating one.
type chain []*webhook

func (c chain) seconds() (total int32) {
	for _, w := range c {
		total += *w.TimeoutSeconds
	}
	return total
}

// chainBudget blames the slowest webhook of each chain that is too long.
func chainBudget(e *exam, w *webhook) *verdict {
	if e.chains == nil {
		e.chains = map[*webhook]*verdict{}
		// A long chain of webhooks that all fail open is a warning, because their authors expect that
		// an outage refuses nothing. Any other long chain is only information.
		open := slices.DeleteFunc(slices.Clone(e.webhooks), (*webhook).failsClosed)
		for _, req := range e.chainSamples() {
			for _, least := range []certainty{yes, maybe, unknown} {
				if e.blame(req, Warning, open, least) || e.blame(req, Info, e.webhooks, least) {
					break
				}
			}
		}
	}
	return e.chains[w]
}

// blame reports whether a request's chain is too long. If so, it records a verdict against the chain's
// slowest webhook, unless that already has a worse one.
func (e *exam) blame(req sample, severity Severity, among []*webhook, least certainty) bool {
	c, weakest := e.chainFor(req, among, least)
	if c.seconds() < writeBudget {
		return false
	}
	var names []string
	for _, w := range c {
		names = append(names, fmt.Sprintf("%s (%d s)", w.Name, *w.TimeoutSeconds))
	}
	req.complete()
	v := weakest.finding(severity, "A %s of %s can wait %d s for %s. The API server gives up after %d s, whatever their failurePolicy.",
		req.operation, strings.TrimSuffix(req.resource.String()+" in "+req.namespace, " in "), c.seconds(), list(names), writeBudget).
		fixed(fmt.Sprintf("Lower their timeoutSeconds by %d in all.", c.seconds()-writeBudget+1))
	slowest := slices.MaxFunc(c, func(a, b *webhook) int { return int(*a.TimeoutSeconds - *b.TimeoutSeconds) })
	if earlier := e.chains[slowest]; earlier == nil || v.severity > earlier.severity || (earlier.notChecked != "" && v.notChecked == "") {
		e.chains[slowest] = v
	}
	return true
}

// chainFor returns the chain of the webhooks that would get a request, counting only answers as
// certain as least. It also returns the least certain of those answers.
func (e *exam) chainFor(req sample, among []*webhook, least certainty) (c chain, weakest answer) {
	var validating *webhook
	weakest.certainty = yes
	for _, w := range among {
		a := e.ask(w, req)
		switch {
		case a.certainty < least:
			continue
		case w.config.Kind == webhookconfig.Mutating:
			c = append(c, w)
		case validating == nil || *w.TimeoutSeconds > *validating.TimeoutSeconds:
			validating = w
		}
		if a.certainty < weakest.certainty {
			weakest = a
		}
	}
	if validating != nil {
		c = append(c, validating)
	}
	return c, weakest
}

// chainSamples returns writes of every resource that could have a long chain, in
// every namespace.
func (e *exam) chainSamples() (samples []sample) {
	names := []resource.Name{resource.Pods}
	for _, t := range resource.Builtins() {
		names = append(names, t.Name())
	}
	for _, w := range e.webhooks {
		for _, rule := range w.Rules {
			for _, group := range rule.APIGroups {
				for _, path := range rule.Resources {
					plural, subresource, _ := strings.Cut(path, "/")
					name := resource.Name{Group: group, Resource: plural, Subresource: subresource}
					if !strings.Contains(group+path, "*") && !slices.Contains(names, name) {
						names = append(names, name)
					}
				}
			}
		}
	}
	where := append([]string{metav1.NamespaceDefault}, slices.Sorted(maps.Keys(e.namespaces))...)
	for _, name := range names {
		for _, operation := range changes {
			// Selectors and conditions can only shorten a chain. If it is short enough without them, no namespace needs a look.
			widest := sample{resource: name, operation: operation, namespace: where[0], anywhere: true}
			longest, _ := e.chainFor(widest, withoutConditions(e.webhooks), yes)
			if longest.seconds() < writeBudget {
				continue
			}
			for _, namespace := range where {
				samples = append(samples, sample{resource: name, operation: operation, namespace: namespace, name: "app", user: admin})
			}
		}
	}
	return samples
}

func withoutConditions(webhooks []*webhook) (bare []*webhook) {
	for _, w := range webhooks {
		bare = append(bare, &webhook{Entry: w.Entry, config: w.config})
	}
	return bare
}
