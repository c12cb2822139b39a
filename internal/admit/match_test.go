package admit_test

import (
	"slices"
	"testing"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/kube/resource"
)

func TestANamespaceThatCannotBeReadRefusesIfAnyMatchFailsClosed(t *testing.T) {
	cluster := &site{}
	chain := chainOf(t, cluster, `name: p, rules: [{name: r, require: "false"}], match: [
		{resources: [pods], namespaceSelector: {matchLabels: {a: b}}, failurePolicy: Ignore},
		{resources: [pods], namespaceSelector: {matchLabels: {a: c}}}]`)
	result := chain.Validate(t.Context(), request(t, submit(t, resource.Pods, "{}")))
	if result.Refusals() == nil || len(cluster.asked) != 1 {
		t.Errorf("after reading %q the result is %+v", cluster.asked, result)
	}
}

func TestAnOrdinaryPolicyAsksTheClusterOnlyWhatItsRulesRead(t *testing.T) {
	const (
		pod = `{metadata: {name: p, labels: {app: a}, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: a, controller: true}]},
			spec: {containers: [{name: c, image: redis, envFrom: [{secretRef: {name: s}}]}]}}`
		rules = `{name: label, set: {metadata: {labels: {team: a}}}}, {name: side, sidecar: {container: {name: s, image: s}}},
			{name: env, each: containers, default: {env: [{name: A, value: a}]}}, {name: mirror, images: {docker.io: m.io}},
			{name: judge, require: "has(object.metadata.labels.team)"}`
	)
	for fields, want := range map[string][]string{
		`match: [{resources: [pods]}]`: nil,
		`match: [{resources: [pods], namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}}]`: nil,
		`match: [{resources: [pods]}], when: "namespaceObject.metadata.labels.site == 'one'"`:                 {"namespaces/shop"},
		`match: [{resources: [pods], namespaceSelector: {matchLabels: {site: one}}}]`:                         {"namespaces/shop"},
	} {
		for _, objects := range [][]string{{pod}, {pod, pod}} {
			cluster := newSite()
			chain := chainOf(t, cluster, "name: a, "+fields+", rules: ["+rules+"]", "name: b, "+fields+", rules: ["+rules+"]")
			admission := chain.Admit(t.Context(), submit(t, resource.Pods, objects...))
			if !admission.Allows() || admission.RulesThat(engine.Changed) == nil || !slices.Equal(cluster.asked, want) {
				t.Errorf("%s: it read %q, and the refusals are %q", fields, cluster.asked, admission.Refusals())
			}
		}
	}
}

func TestARuleThatFaultsOnABareObjectGetsAdvice(t *testing.T) {
	for rule, want := range map[string]string{
		`require: "object.metadata.labels.team != ''"`:                      `write object.metadata.?labels.?team.orValue(...)`,
		`each: containers, require: "container.securityContext.privileged"`: `write container.?securityContext.?privileged.orValue(...)`,
		`require: "object.metadata.?labels.?team.hasValue()"`:               "",
		`require: "namespaceObject.metadata.labels.team != ''"`:             "",
	} {
		chain := chainOf(t, nil, "name: p, match: [{resources: [pods]}], rules: [{name: r, "+rule+"}]")
		warnings := admit.TryBare(t.Context(), chain.Policies()[0])
		if len(warnings) != min(len(want), 1) {
			t.Errorf("%s gets %q", rule, warnings)
		}
		expectText(t, warnings, want)
	}
}

func TestANegativeSelectorTakesAnObjectWhoseLastLabelIsGone(t *testing.T) {
	chain := chainOf(t, nil, "name: a, "+onPods+"rules: [{name: r, remove: [metadata.labels]}]",
		`name: b, match: [{resources: [pods], objectSelector: {matchExpressions: [{key: x, operator: DoesNotExist}]}}],
		rules: [{name: r, set: {spec: {hostname: b}}}]`)
	for _, pod := range []string{"{metadata: {labels: {x: a}}, spec: {containers: []}}", "{spec: {containers: []}}"} {
		expectIn(t, chain.Admit(t.Context(), submit(t, resource.Pods, pod)).Object, "{spec: {hostname: b}}")
	}
}
