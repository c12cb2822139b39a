package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/cli/export"
	"graft.sh/graft/internal/rig"
)

// What an export does is tested against a real API server, in test/oracle.

func exportOf(t *testing.T, policy string, flags ...string) outcome {
	t.Helper()
	file := rig.TempFile(t, "policy.yaml", "apiVersion: graft.sh/v1\nkind: Policy\nname: p\n"+policy)
	return graft(t, "", append([]string{"export", "-p", file}, flags...)...)
}

const (
	forPods    = "match: [{resources: [pods]}]\n"
	labelsPods = forPods + "rules: [{name: r, set: {metadata: {labels: {a: b}}}}]\n"
)

// decodeExport reads an export into the types of v1, and fails on a field that they lack.
func decodeExport(t *testing.T, text string) (objects []metav1.Object) {
	t.Helper()
	for document := range strings.SplitSeq(text, "\n---\n") {
		var kind metav1.TypeMeta
		rig.Must(t, yaml.Unmarshal([]byte(document), &kind))
		object := map[string]metav1.Object{
			"MutatingAdmissionPolicy":          &admissionregistrationv1.MutatingAdmissionPolicy{},
			"MutatingAdmissionPolicyBinding":   &admissionregistrationv1.MutatingAdmissionPolicyBinding{},
			"ValidatingAdmissionPolicy":        &admissionregistrationv1.ValidatingAdmissionPolicy{},
			"ValidatingAdmissionPolicyBinding": &admissionregistrationv1.ValidatingAdmissionPolicyBinding{},
		}[kind.Kind]
		if object == nil || kind.APIVersion != admissionregistrationv1.SchemeGroupVersion.String() {
			t.Fatalf("unexpected %v", kind)
		}
		rig.Must(t, yaml.UnmarshalStrict([]byte(document), object))
		objects = append(objects, object)
	}
	return objects
}

func TestExportOfTheReadyMadePoliciesFitsTheTypesOfV1(t *testing.T) {
	for _, name := range []string{"tracing", "tenant-id", "default-requests", "restricted", "mirror", "company-network"} {
		args := []string{"export", "--skip-copies", "-p", rig.Path(t, filepath.Join("config/policies", name, "policy.yaml"))}
		v1 := graft(t, "", args...).expect(t, exitFine).stdout
		for _, object := range decodeExport(t, v1) {
			if object.GetLabels()[export.Label] != name {
				t.Errorf("%s cannot be pruned by its label", object.GetName())
			}
		}
		// So what a real API server shows of v1beta1 holds of v1 too.
		beta := graft(t, "", append(args, "--api-version", "v1beta1")...).expect(t, exitFine).stdout
		if strings.ReplaceAll(beta, "k8s.io/v1beta1\nkind: Mutating", "k8s.io/v1\nkind: Mutating") != v1 {
			t.Errorf("%s: the two versions differ in more than their apiVersion", name)
		}
		if strings.Contains(v1, "${") {
			t.Errorf("%s: Flux would substitute a part of the export", name)
		}
	}
}

func TestExportKeepsItsNamesAsRulesChange(t *testing.T) {
	names := func(rules string) (all []string) {
		for _, object := range decodeExport(t, exportOf(t, forPods+"rules: "+rules).expect(t, exitFine).stdout) {
			all = append(all, object.GetName())
		}
		return slices.Compact(all)
	}
	const label, check = "{name: %s, set: {metadata: {labels: {%[1]s: b}}}}", `{name: q, require: "has(object.spec.hostname)"}`
	before := names(fmt.Sprintf("["+label+", "+check+"]", "a"))
	after := names("[" + check + ", " + fmt.Sprintf(label, "c") + ", " + fmt.Sprintf(label, "d") + "]")
	if !slices.Equal(before, after) || before[0] != "graft.p.match-0.pods.mutate" {
		t.Errorf("the names went from %v to %v", before, after)
	}
}

func TestExportExcludesNamespacesAsServeDoes(t *testing.T) {
	excluded := func(flags ...string) string {
		first, _ := decodeExport(t, exportOf(t, labelsPods, flags...).expect(t, exitFine, "cannot warn").stdout)[0].(*admissionregistrationv1.MutatingAdmissionPolicy)
		return fmt.Sprint(first.Spec.MatchConstraints.NamespaceSelector.MatchExpressions, first.Spec.MatchConditions)
	}
	rig.Must(t, rig.ExpectText(excluded("--exclude-namespaces", "lab,old-*"),
		"kube-system", "graft-system", " lab", "startsWith('old-')", "startsWith('openshift-')"))
	got := excluded("--include-system-namespaces", "--exclude-namespaces", "lab")
	if !strings.Contains(got, "lab]") || strings.Contains(got, "kube-system") || strings.Contains(got, "openshift") {
		t.Errorf("it should exclude lab, and not the system's namespaces: %s", got)
	}
}

func TestExportNamesWhatItCannotDoAndPrintsNothing(t *testing.T) {
	const fine = "{name: fine, set: {metadata: {labels: {a: b}}}}"
	rules := func(rule string) string { return forPods + "rules: [" + fine + ", {name: r, " + rule + "}]\n" }
	for policy, want := range map[string]string{
		rules(`require: "lookup('configmaps', 'a', 'b').hasValue()"`) + "lookups: [configmaps]": `rule "r": it makes a lookup or a call`,
		rules("lineage: {}"): `rule "r": lineage reads other objects`,
		rules(`require: "now > timestamp('2020-01-01T00:00:00Z')"`):                        `rule "r": it reads the clock`,
		rules("require: variables.v") + `variables: [{name: v, expression: "now == now"}]`: `rule "r": it reads the clock`,
		rules(`require: "true"`) + "exempt: [{users: [a], rules: [r], until: 2030-01-01}]": `rule "r": an exemption from it has a date`,
		rules(`require: "json.encode(object) != ''"`):                                      `rule "r": Kubernetes' own CEL cannot run it`,
		rules(`set: {metadata: {labels: {c: "${object.metadata.labels.c}x"}}}`):            `rule "r": it reads metadata.labels.c, which it also changes`,
		labelsPods + "copies: [secrets/pull]":                                              `policy "p": only Graft can make its copies`,
		rules("set: {spec: {serviceAccountName: a}}"):                                      `rule "r": it replaces spec.serviceAccountName`,
		rules(`require: "'topology.kubernetes.io/zone' in object.metadata.labels"`):        `rule "r": the policy reads the label topology`,
		forPods + "rules: [{name: a, first: true, set: {spec: {initContainers: [{name: a, image: a}]}}}, " +
			"{name: r, first: true, sidecar: {container: {name: b, image: b}}}]": `rule "r": it puts items first in spec.initContainers`,
		labelsPods + "mode: Warn": `policy "p": it has no rule that would do anything there`,
		"match: [{resources: [services]}]\nrules: [{name: r, set: {spec: {type: ClusterIP}}}]": `rule "r": it changes more of services`,
	} {
		if got := exportOf(t, policy).expect(t, exitFailed, want); got.stdout != "" || strings.Contains(got.stderr, `"fine"`) {
			t.Errorf("%s\nit printed %s%s", policy, got.stdout, got.stderr)
		}
	}
	exportOf(t, labelsPods, "--api-version", "v2").expect(t, exitUsage, "v1beta1")
	exportOf(t, forPods+"rules: [{name: r, sett: {}}]").expect(t, exitUsage, "sett")
}
