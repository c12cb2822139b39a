package export

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/merge"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
)

// What an export does is tested in test/oracle. These tests fail when the engine gains something that it does not know.

func sourceOf(t *testing.T, rule string) manifest.Source {
	t.Helper()
	text := []byte("{apiVersion: graft.sh/v1, kind: Policy, name: p, match: [{resources: [pods]}], rules: [{name: r, " + rule + "}]}")
	policies, err := engine.Load("p.yaml", text)
	if err != nil {
		t.Fatal(err)
	}
	return manifest.Source{File: "p.yaml", Text: text, Policy: policies[0]}
}

func refusalOf(source manifest.Source) string {
	if _, err := Manifests([]manifest.Source{source}, Options{Version: "v1", Exclude: resource.Exclusions{"home"}}); err != nil {
		return err.Error()
	}
	return ""
}

func TestEachActionIsTranslatedOrRefusedForAReason(t *testing.T) {
	known := map[string]struct{ body, refusal string }{
		"set":     {body: "{spec: {hostname: a}}"},
		"default": {body: "{spec: {hostname: a}}"},
		"append":  {body: "{metadata: {finalizers: [a.example/b]}}"},
		"remove":  {body: "[spec.hostname]"},
		"sidecar": {body: "{container: {name: a, image: a}}"},
		"images":  {body: "{docker.io: a.example}"},
		"require": {body: "'has(object.spec.hostname)'"},
		"lineage": {"{}", "lineage reads other objects"},
	}
	for _, action := range engine.Actions() {
		want, isKnown := known[action]
		if !isKnown {
			t.Errorf("translate the action %s, or give the reason for refusing it", action)
		} else if got := refusalOf(sourceOf(t, action+": "+want.body)); (got == "") != (want.refusal == "") || !strings.Contains(got, want.refusal) {
			t.Errorf("%s: the refusal is %q, want %q", action, got, want.refusal)
		}
	}
}

func TestEachSafeguardHasATranslation(t *testing.T) {
	var names []string
	for _, row := range slices.Concat(merge.Safeguards(shape.Container()), merge.Safeguards(shape.PodSpec())) {
		names = append(names, row.Name)
	}
	if got := slices.Sorted(maps.Keys(safeguards)); !slices.Equal(got, slices.Sorted(slices.Values(names))) {
		t.Errorf("the export knows the safeguards\n%q, and the engine has\n%q", got, names)
	}
	if got := slices.Sorted(maps.Keys(conflicts)); !slices.Equal(got, apiserver.PodConflicts()) {
		t.Errorf("the export knows the conflicts\n%q, and the engine has\n%q", got, apiserver.PodConflicts())
	}
}

type unknownAction struct{ engine.Action }

func TestAnUnknownActionIsRefused(t *testing.T) {
	for _, rule := range []string{"set: {spec: {hostname: a}}", "each: containers, set: {tty: true}", "each: spec.containers, set: {tty: true}"} {
		source := sourceOf(t, rule)
		for _, rules := range source.Policy.Rules {
			rules[0].Action = unknownAction{rules[0].Action}
		}
		if got := refusalOf(source); !strings.Contains(got, `rule "r": the export does not know its action`) {
			t.Errorf("%s: the refusal is %q", rule, got)
		}
	}
}

func TestAnUnknownSafeguardIsRefused(t *testing.T) {
	p := sourceOf(t, "default: {spec: {hostname: a}}").Policy
	for want, use := range map[string]func(merger, *wanted){
		`the safeguard "new"`: func(m merger, w *wanted) {
			(&draft{merger: m, target: m.spec(), wanted: w}).fit([]merge.Safeguard{{Name: "new"}})
		},
		"leaves out spec.hostname": func(m merger, w *wanted) {
			addition{m, m.spec().at("hostname"), w.at("hostname"), w}.conflict([]string{"PodSpec.hostname"})
		},
	} {
		var refusals []Refusal
		m := &mutation{generator: newGenerator(p, &p.Match[0], p.Match[0].Targets[0], &refusals)}
		m.now, m.rule = m.object, p.Rules[resource.Pods][0]
		m.begin(m.rule)
		action, _ := m.rule.Action.(*engine.Merge)
		use(merger{mutation: m}, (&rendering{mutation: m}).render(action.Fragment, "", action.Shape).at("spec"))
		if got := Refusals(refusals).Error(); !strings.Contains(got, want) {
			t.Errorf("the refusal is %q, want %q", got, want)
		}
	}
}

func TestAnExportThatWarnsNeverPassesForTheEnforcedPolicy(t *testing.T) {
	digests := func(mode string) [2]string {
		return Digests([]byte("{name: p, mode: "+mode+", rules: []}"), "p")
	}
	for _, mode := range []string{"Warn", "warn"} {
		if enforced := digests("Enforce"); slices.Contains(enforced[:], digests(mode)[0]) {
			t.Errorf("an export under mode: %s does", mode)
		}
	}
}
