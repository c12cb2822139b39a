package registration

import (
	"fmt"
	"strings"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
)

func TestNoEntryDependsOnAnAddressThatMayNotWorkYet(t *testing.T) {
	// An entry is written as its Service and its failurePolicy.
	entries := func(text string) []webhookconfig.Entry {
		var service string
		var failure admissionregistrationv1.FailurePolicyType
		if _, err := fmt.Sscan(text, &service, &failure); err != nil {
			return nil
		}
		r := region{failsClosed: failure == "Fail", timeout: 5}
		if failure == "Brief" {
			r.timeout = 1
		}
		entry := newEntry(nil, r)
		entry.Name, entry.ClientConfig = "e", Settings{Namespace: "n", Service: service}.address("/")
		return []webhookconfig.Entry{entry}
	}
	for _, c := range []struct{ stored, wanted, meanwhile string }{
		{"", "a Fail", "a Brief"},
		{"", "a Ignore", "a Ignore"},
		{"a Ignore", "a Fail", "a Brief"},
		{"a Fail", "a Fail", "a Fail"},
		{"a Fail", "a Ignore", "a Ignore"},
		{"a Fail", "b Fail", "a Fail"},
		{"a Ignore", "b Ignore", "a Ignore"},
		{"a Ignore", "b Fail", "a Brief"},
	} {
		config := &webhookconfig.Config{Entries: entries(c.stored)}
		if p := newPlan(config, entries(c.wanted), false); !sameEntries(p.entries, entries(c.meanwhile)) || p.provisional != (c.meanwhile != c.wanted) {
			t.Errorf("from %q to %q the plan is %+v, want %q", c.stored, c.wanted, p, c.meanwhile)
		}
		if p := newPlan(config, entries(c.wanted), true); !sameEntries(p.entries, entries(c.wanted)) || p.provisional {
			t.Errorf("once Graft can be reached, from %q to %q the plan is %+v", c.stored, c.wanted, p)
		}
	}
}

// A replica that has just started cannot tell yet that Graft can be reached.
func TestAnEntryThatFailsClosedStaysUntilItsSuccessorDoes(t *testing.T) {
	entries := func(version string, bodies ...string) []webhookconfig.Entry {
		return Entries(Settings{Service: "graft"}, setOf(t, bodies...), version)[webhookconfig.Mutating]
	}
	stored := entries("1", pods(in("site: a")))
	for want, wanted := range map[string][]webhookconfig.Entry{
		"Fail 1, Ignore 2": entries("2", pods("")),
		"Fail 2, Ignore 2": entries("2", pods(in("site: a")), pods(in("zone: b"))),
		"Fail 2":           entries("2", pods(in("site: a")), pods(in("site: a")+"timeoutSeconds: 9")),
		"":                 entries("2"),
	} {
		p := newPlan(&webhookconfig.Config{Entries: stored}, wanted, false)
		var got []string
		for _, entry := range p.entries {
			route, _ := policy.ParseRoute(webhookconfig.Path(entry))
			got = append(got, string(*entry.FailurePolicy)+" "+route.Version)
		}
		again := newPlan(&webhookconfig.Config{Entries: p.entries}, wanted, false)
		if strings.Join(got, ", ") != want || p.provisional != strings.Contains(want, "Ignore") || !sameEntries(again.entries, p.entries) {
			t.Errorf("got %v, want %s; provisional is %t", got, want, p.provisional)
		}
		if final := newPlan(&webhookconfig.Config{Entries: p.entries}, wanted, true); !sameEntries(final.entries, wanted) {
			t.Errorf("after %s come %v", want, final.entries)
		}
	}
}

func TestATermThatAPlatformAddsToEveryEntryGoesOnToNewOnes(t *testing.T) {
	entries := func(body string) []webhookconfig.Entry {
		return Entries(Settings{Exclude: resource.SystemNamespaces()}, setOf(t, body), "1")[webhookconfig.Mutating]
	}
	first, added := newPlan(&webhookconfig.Config{}, entries(pods(in("site: a"))), true), term{Key: "control-plane", Operator: "DoesNotExist"}
	config := &webhookconfig.Config{Entries: first.entries}
	config.Annotations = (&webhookconfig.Stamp{Terms: first.terms}).Onto(nil)
	addTerms(&config.Entries[0], []term{added})
	wanted := entries(pods(in("net: b")))
	got := newPlan(config, wanted, true).entries
	if addTerms(&wanted[0], []term{added}); !sameEntries(got, wanted) {
		t.Errorf("the selector is %v", got[0].NamespaceSelector)
	}
}
