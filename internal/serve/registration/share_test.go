package registration

import (
	"fmt"
	"strings"
	"testing"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/pkg/mutate"
)

// specs makes a policy of each word, named a, b, c and so on. The word says how it differs from one that labels Pods.
func specs(t *testing.T, words string) (all []*policy.Spec) {
	const labels = "rules: [{name: r, set: {metadata: {labels: {a: b}}}}]"
	bodies := map[string]string{
		"pods":     "match: [{resources: [pods]}], " + labels,
		"twice":    "match: [{resources: [pods]}, {resources: [pods]}], " + labels,
		"ignore":   "match: [{resources: [pods], failurePolicy: Ignore}], " + labels,
		"warn":     "match: [{resources: [pods]}], mode: Warn, " + labels,
		"secrets":  "match: [{resources: [secrets]}], " + labels,
		"prod":     "match: [{resources: [pods], namespaceSelector: {matchLabels: {tier: prod}}}], " + labels,
		"test":     "match: [{resources: [pods], namespaceSelector: {matchLabels: {tier: test}}}], " + labels,
		"calls":    "match: [{resources: [pods]}], calls: {c: {url: 'https://scanner.example'}}, " + labels,
		"widgets":  "match: [{resources: [widgets.example.com]}], " + labels,
		"spec":     "match: [{resources: [widgets.example.com]}], rules: [{name: r, set: {spec: {a: b}}}]",
		"requires": `match: [{resources: [secrets]}], rules: [{name: r, require: "true"}]`,
		"lenient":  `match: [{resources: [secrets], failurePolicy: Ignore}], rules: [{name: r, require: "true"}]`,
	}
	for i, word := range strings.Fields(words) {
		text := fmt.Sprintf("{apiVersion: graft.sh/v1, kind: Policy, name: %c, %s}", 'a'+i, bodies[word])
		all = append(all, &rig.Try(mutate.Load("p.yaml", []byte(text))).Must(t)[0].Spec)
	}
	return all
}

func TestPoliciesShareAnEntryWhereThatChangesNoResult(t *testing.T) {
	for words, want := range map[string]string{
		"pods":                      "a.match-0 /mutate/a 5",
		"pods pods twice":           "shared.a.match-0 /shared/mutate/fail/a/b/c 5",
		"ignore warn":               "shared.a.match-0 /shared/mutate/ignore/a/b 10",
		"pods ignore pods":          "a.match-0 /mutate/a 5, b.match-0 /mutate/b 5, c.match-0 /mutate/c 5",
		"pods secrets pods":         "shared.a.match-0 /shared/mutate/fail/a/c 5, b.match-0 /mutate/b 5",
		"prod test prod pods prod":  "shared.a.match-0 /shared/mutate/fail/a/c 5, b.match-0 /mutate/b 5, d.match-0 /mutate/d 5, e.match-0 /mutate/e 5",
		"pods calls calls":          "a.match-0 /mutate/a 5, b.match-0 /mutate/b 5, c.match-0 /mutate/c 5",
		"widgets widgets spec":      "shared.a.match-0 /shared/mutate/fail/a/b 5, c.match-0 /mutate/c 5",
		"requires lenient requires": "shared.a.match-0 /shared/validate/fail/a/c 5, b.match-0 /validate/b 5",
	} {
		var got []string
		for _, kind := range []webhookconfig.Kind{webhookconfig.Mutating, webhookconfig.Validating} {
			for _, entry := range Entries(Settings{Share: true}, kind, specs(t, words)) {
				if path := webhookconfig.Path(entry); policy.CalledAt(path) != nil {
					got = append(got, fmt.Sprint(strings.TrimSuffix(entry.Name, ".graft.sh"), " ", path, " ", *entry.TimeoutSeconds))
				}
			}
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%s: got %s\nwant %s", words, strings.Join(got, ", "), want)
		}
	}
}

func TestACallRunsOnlySoManyPolicies(t *testing.T) {
	var many []*policy.Spec
	for i := range 2*policy.MaxShared + 1 {
		many = append(many, specs(t, "pods")[0])
		many[i].Name = fmt.Sprintf("p%03d", i)
	}
	entries := Entries(Settings{Share: true}, webhookconfig.Mutating, many)
	if len(entries) != 3 || len(callsOf(entries)) != len(many) {
		t.Errorf("%d entries call %d policies", len(entries), len(callsOf(entries)))
	}
}

// A replica that has just started cannot tell yet that Graft can be reached.
func TestRegroupingNeverWeakensAnEntry(t *testing.T) {
	for _, settings := range []Settings{{Service: "graft"}, {URL: "https://graft.example"}} {
		entries := func(share bool, words string) []webhookconfig.Entry {
			settings.Share = share
			return Entries(settings, webhookconfig.Mutating, specs(t, words))
		}
		for _, c := range [][2][]webhookconfig.Entry{
			{entries(false, "pods pods"), entries(true, "pods pods")},
			{entries(true, "pods pods"), entries(false, "pods pods")},
			{entries(true, "pods"), entries(true, "pods pods")},
			{entries(true, "pods pods"), entries(true, "pods pods pods")},
			{entries(true, "pods pods"), entries(true, "pods")},
		} {
			wanted := digest("", c[1])
			if p := newPlan(&webhookconfig.Config{Entries: c[0]}, c[1], false); p.provisional || digest("", p.entries) != wanted {
				t.Errorf("from %v it goes to %+v", callsOf(c[0]), p.entries)
			}
		}
	}
}
