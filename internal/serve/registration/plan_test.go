package registration

import (
	"fmt"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
)

func TestNoEntryDependsOnAnAddressThatMayNotWorkYet(t *testing.T) {
	// An entry is written as its Service and its failurePolicy.
	entries := func(text string) []webhookconfig.Entry {
		var service string
		var failure admissionregistrationv1.FailurePolicyType
		if _, err := fmt.Sscan(text, &service, &failure); err != nil {
			return nil
		}
		match := policy.Match{FailurePolicy: failure, TimeoutSeconds: 5}
		if failure == "Brief" {
			match = policy.Match{FailurePolicy: "Ignore", TimeoutSeconds: 1}
		}
		return []webhookconfig.Entry{Settings{Namespace: "n", Service: service}.entry("e", "/", match)}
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
