package integration

import (
	"fmt"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"graft.sh/graft/internal/rig"
)

func awaitSummary(in *rig.Install, parts ...string) {
	in.T.Helper()
	rig.Await(in.T, "the summary for kubectl", func() error {
		state, err := in.CoreV1().ConfigMaps(in.Home).Get(in.T.Context(), "graft-state-policies", metav1.GetOptions{})
		if err != nil {
			return err
		}
		return rig.ExpectText(strings.Join(strings.Fields(state.Data["status"]), " "), parts...)
	})
}

func TestAStagedRolloutLeavesATrace(t *testing.T) {
	b := newBench(t, install(t, "--log-decisions"))
	const rules = `exempt: [{until: 2020-01-31, reason: long ago}]
rules: [{name: label, set: {metadata: {labels: {a: b}}}}, {name: named, require: "!object.?data.?password.hasValue()", message: "${object.data}"}]`
	const secretive = "apiVersion: v1, kind: ConfigMap, data: {password: hunter2}, metadata: {name: %s}"
	b.create(fmt.Sprintf(secretive, "stored"))
	out, err := b.CLI("drift", "--in", b.name, "-p", rig.TempFile(t, "p.yaml", b.policy("configmaps", "mode: Warn\n"+rules)))
	expectError(t, err, "exit status 1")
	rig.Must(t, rig.ExpectText(out, "configmaps/stored  refused"))

	replica := b.Up(1)[0]
	b.enforce("configmaps", "mode: Warn\n"+rules)
	series := func(rule, result string, dryRun bool) string {
		return fmt.Sprintf(`graft_rule_results_total{dry_run="%t",policy=%q,result=%q,rule=%q}`, dryRun, b.name, result, rule)
	}
	b.create(fmt.Sprintf(secretive, "real"))
	rig.Try(b.try(fmt.Sprintf(secretive, "dry"), client.DryRunAll)).Must(t)
	for _, counted := range []string{series("label", "would_change", false), series("named", "would_refuse", false)} {
		if count := sumOf(t, counted, replica); count != 1 {
			t.Errorf("%s is %v", counted, count)
		}
	}
	rig.Must(t, rig.ExpectText(replica.Metrics(), series("named", "would_refuse", true)))
	rig.Must(t, rig.ExpectText(replica.Log(), `"rule":"named","result":"would_refuse","user":"admin"`, `"name":"real"`))
	if strings.Contains(replica.Log(), "hunter2") {
		t.Error("the log quotes the object")
	}
	rig.Must(t, rig.ExpectText(rig.Try(b.CLI("status", "--wait")).Must(t), "in mode Warn", "exemption 1 ended on 2020-01-31, and can be deleted: long ago"))
	awaitSummary(b.Install, b.name+" Warn yes "+b.name+"/policy.yaml")

	t.Log("a rule that is renamed takes its series with it")
	b.enforce("configmaps", strings.Replace(rules, "named", "renamed", 1))
	if strings.Contains(replica.Metrics(), `rule="named"`) {
		t.Error("its series are still there")
	}
	rig.Must(t, b.PutPolicy(t.Context(), b.name, b.policy("configmaps", "lookups: [secrets]\n"+rules)))
	awaitSummary(b.Install, "missing permission to get, list and watch secrets", b.name+" Enforce its last good version")
}

func TestANarrowedLookupNeedsOnlyItsOwnPermission(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	site := b.create(`apiVersion: v1, kind: ConfigMap, metadata: {name: site}, data: {region: north}`)
	rest := fmt.Sprintf(`lookups: [{resource: configmaps, namespace: %s, name: site}, {resource: secrets, namespace: %[1]s, selector: {matchLabels: {shown: "yes"}}}]
rules: [{name: a, set: {metadata: {annotations: {region: "${lookup('configmaps', request.namespace, 'site').value().data.region}",
  secrets: "${list('secrets', '').map(s, s.metadata.name).join(' ')}"}}}}]`, b.name)
	b.grant(b.policy("pods", rest))
	b.enforce("pods", rest)
	b.AwaitPermission(false, authorizationv1.ResourceAttributes{Verb: "get", Resource: "configmaps", Namespace: b.name, Name: "other"})
	b.AwaitPermission(false, authorizationv1.ResourceAttributes{Verb: "list", Resource: "secrets"})
	b.expect(b.create(""), `metadata: {annotations: {region: north, secrets: ""}}`)

	rig.Must(t, b.patch(site, "data: {region: south}"))
	for _, metadata := range []string{`name: b, labels: {shown: "yes"}`, `name: hidden`, `name: a, labels: {shown: "yes"}`} {
		b.create("apiVersion: v1, kind: Secret, metadata: {" + metadata + "}")
	}
	rig.Await(t, "the caches to follow", func() error {
		return rig.ExpectText(fmt.Sprint(rig.Try(b.try("", client.DryRunAll)).Must(t).GetAnnotations()), "region:south secrets:a b]")
	})
}
