package main

import (
	"fmt"
	"strings"
	"testing"

	"graft.sh/graft/internal/rig"
)

// runCase runs one case of graft test.
func runCase(t *testing.T, policies, inputs, fields string, flags ...string) outcome {
	const text = "{apiVersion: graft.sh/v1, kind: Test, policies: [%s], inputs: [%s], cases: [{name: c, %s}]}"
	return graft(t, "", append([]string{"test", rig.TempFile(t, "test.yaml", fmt.Sprintf(text, policies, inputs, fields))}, flags...)...)
}

func TestAPolicyIsMatchedAgainOnceALaterOneHasAddedItsLabel(t *testing.T) {
	const policies = `
{apiVersion: graft.sh/v1, kind: Policy, name: a-side, match: [{resources: [pods], objectSelector: {matchLabels: {mesh: "on"}}}],
  rules: [{name: proxy, sidecar: {container: {name: proxy, image: "acme/proxy:1"}}}]}
---
{apiVersion: graft.sh/v1, kind: Policy, name: b-label, match: [{resources: [pods]}],
  rules: [{name: label, default: {metadata: {labels: {mesh: "on"}}}}]}`
	if shown := runPreview(t, policies, cleanPod).expect(t, exitFine, "image: acme/proxy:1"); strings.Contains(shown.stdout+shown.stderr, "warning") {
		t.Errorf("the set settles, and gets a warning: %+v", shown)
	}
	file, injected := rig.TempFile(t, "p.yaml", policies), ", want: {outcome: allow, object: {spec: {initContainers: [{name: proxy}]}}}"
	runCase(t, file, "", "object: "+aPod+injected).expect(t, exitFine, "1 passed")
	runCase(t, file, "", "object: "+strings.Replace(aPod, "name: web", `name: web, labels: {mesh: "off"}`, 1)+injected).expect(t, exitFailed)
}

func TestLookupsFindWhatAPolicyWouldCopy(t *testing.T) {
	const (
		source    = `{apiVersion: v1, kind: Secret, metadata: {name: mirror-pull, namespace: graft-system, labels: {graft.sh/copy: "true"}}}`
		namespace = `{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {approved: "true"}}}`
		pod       = `{apiVersion: v1, kind: Pod, metadata: {name: app, namespace: shop},
  spec: {containers: [{name: app, image: "redis:7", resources: {requests: {cpu: 10m, memory: 16Mi}}}]}}`
		missing = "the pull secret mirror-pull does not exist"
	)
	mirror, baseline := rig.Path(t, "config/policies/mirror"), rig.Path(t, "examples/cookbook/pull-secret-exists")
	for _, c := range []struct {
		source, home string
		isFound      bool
	}{
		{source, "graft-system", true},
		{strings.Replace(source, "graft-system", "other", 1), "other", true},
		{source, "other", false},
		{strings.Replace(source, `"true"`, `"false"`, 1), "graft-system", false},
		{strings.Replace(source, "kind:", "type: kubernetes.io/service-account-token, kind:", 1), "graft-system", false},
	} {
		code, text, want := exitFine, "0 refused", "{outcome: allow}"
		if !c.isFound {
			code, text, want = exitFailed, missing, "{outcome: deny, message: "+missing+"}"
		}
		manifests := strings.Join([]string{c.source, namespace, pod}, "\n---\n")
		graft(t, manifests, "preview", "-p", mirror, "-p", baseline, "--graft-namespace", c.home, "-").expect(t, code, text)
		runCase(t, mirror+", "+baseline, c.source+", "+namespace, "object: "+pod+", want: "+want, "--graft-namespace", c.home).
			expect(t, exitFine, "1 passed")
	}
}

func TestACopyIsFoundOnlyWhereItWouldBeMade(t *testing.T) {
	const (
		policies = `
{apiVersion: graft.sh/v1, kind: Policy, name: a, match: [{resources: [pods]}], copies: [configmaps/site], %s}
---
{apiVersion: graft.sh/v1, kind: Policy, name: b, match: [{resources: [pods]}], lookups: [configmaps], rules: [{name: r, set: {metadata: {annotations: {
  got: "${lookup('configmaps', request.namespace, 'site').?data.?zone.orValue('none')}-${size(list('configmaps', request.namespace))}"}}}}]}`
		source = `{apiVersion: v1, kind: ConfigMap, metadata: {name: site, namespace: graft-system, labels: {graft.sh/copy: "true"}}, data: {zone: north}}`
		own    = "\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: site}, data: {zone: own}}"
	)
	for _, c := range []struct{ fields, more, want string }{
		{"mode: Enforce", "", "north-1"},
		{"mode: Enforce", own, "own-1"},
		{"mode: Warn", "", "none-0"},
		{"exempt: [{namespaces: [default]}]", "", "none-0"},
		{`when: "request.namespace != 'default'"`, "", "none-0"},
		{`when: "object.metadata.name == 'another'"`, "", "north-1"},
	} {
		runPreview(t, fmt.Sprintf(policies, c.fields), cleanPod+"---\n"+source+c.more).expect(t, exitFine, "got: "+c.want)
	}
	const definition = `
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gears.example.com},
 spec: {group: example.com, scope: %s, names: {plural: gears, kind: Gear}}}`
	forGears := strings.Replace(fmt.Sprintf(policies, "mode: Enforce"), "[pods]", "[gears.example.com]", 1)
	for scope, want := range map[string]string{"Namespaced": "north-1", "Cluster": "none-0"} {
		runPreview(t, forGears, cleanPod+"---\n"+source+fmt.Sprintf(definition, scope)).expect(t, exitFine, "got: "+want)
	}
}

func TestAListThatTheServerFillsInIsShownWholeOnceARuleAddsToIt(t *testing.T) {
	const policy = `{apiVersion: graft.sh/v1, kind: Policy, name: p, match: [{resources: [networkpolicies.networking.k8s.io]}],
		rules: [{name: r, append: {spec: {policyTypes: [Egress]}}}]}`
	runPreview(t, policy, "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a}, spec: {podSelector: {}}}").
		expect(t, exitFine, "+  - Ingress\n+  - Egress")
}
