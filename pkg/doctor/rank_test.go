package doctor

import (
	"fmt"
	"strings"
	"testing"
)

// entry returns a further configuration whose webhook has the first one's backend.
func entry(name, resources, more string) string {
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: %s},
		webhooks: [{name: %[1]s.example.com, sideEffects: Some, clientConfig: {caBundle: %s, service: {namespace: hook, name: hook}},
		namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}, rules: [{%s, resources: [%s]}], %s}]}
---
`, name, goodBundle, anyGroup, resources, more)
}

func TestFindingsAreRankedByWhatTheyGateAndFoldedByBackend(t *testing.T) {
	extra := entry("a-few", "widgets", "") + entry("b-opt-in", "pods", "objectSelector: {matchLabels: {a: b}}") + entry("c-pods", "pods", "")
	report := doctorCase{edit: edit{"readinessProbe", "livenessProbe"}, extra: extra}.examine(t)
	var got []string
	for _, f := range report.Findings {
		got = append(got, fmt.Sprint(f.ID, " ", f.Configuration, " ", len(f.Also)))
	}
	if want := "side-effects c-pods 0, no-readiness-probe c-pods 3, side-effects b-opt-in 0, side-effects a-few 0"; strings.Join(got, ", ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if text := strings.Join(strings.Fields(report.Text(false, 0)), " "); !strings.Contains(text, "c-pods.example.com, hook.example.com, b-opt-in") ||
		!strings.Contains(text, "container c has no readiness probe") {
		t.Errorf("the report is: %s", text)
	}
}

func TestNoFixDeletesOrPatchesACRD(t *testing.T) {
	for _, c := range []doctorCase{{extra: conversion("gone", goodBundle)}, {extra: conversion("hook", goodBundle), edit: down.and(open...)}} {
		if f := c.examine(t).Findings[0]; f.ID != conversionID || f.Cause == "" || f.Commands != nil || strings.Contains(f.Fix, "delete") {
			t.Errorf("got %+v", f)
		}
	}
}
