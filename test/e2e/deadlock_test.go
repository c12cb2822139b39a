//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	"graft.sh/graft/internal/rig"
)

func deadlockIsWarnedOf(s site) {
	other := s.namespace("other-webhook")
	s.MustApply(s.T, fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {namespace: %[1]s, name: gate}, spec: {selector: {app: gate}, ports: [{port: 443}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: %[1]s},
 webhooks: [{name: gate.other.example, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: %[1]s, name: gate}},
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[2]s}}, rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}]}`,
		other, s.Home))
	defer s.kubectl("delete", "validatingwebhookconfiguration", other)

	var warnings []string
	rig.Must(s.T, s.PutPolicy(rig.CollectWarnings(s.T.Context(), &warnings), "gating", rig.LabelPolicy("gating", other, "yes")))
	defer s.DeleteConfigMap("gating")
	want := []string{`policy "gating" can deadlock`, "gate.other.example", "values: [" + other + "]"}
	rig.Must(s.T, rig.ExpectText(strings.Join(warnings, "\n"), want...))
	rig.Must(s.T, rig.ExpectText(rig.Try(s.CLI("status", "--wait")).Must(s.T), want...))
}
