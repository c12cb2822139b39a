package main

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"graft.sh/graft/internal/rig"
)

func TestPreviewDoesNotMislead(t *testing.T) {
	const (
		pod        = "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: a, securityContext: {privileged: true}}]}}"
		deployment = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {template: {spec: {containers: [{name: a, image: a}]}}}}"
		label      = "set: {metadata: {labels: {a: b}}}"
	)
	for name, c := range map[string]struct {
		match, rule, more, object string
		code                      int
		has, lacks                string
	}{
		"a misspelt kind is named": {
			rule: label, object: strings.Replace(deployment, "Deployment", "Deploymnet", 1), code: exitUsage, has: `did you mean "Deployment"?`,
		},
		"so is a kind in the wrong group": {rule: label, object: strings.Replace(deployment, "apps/v1", "v1", 1), has: `v1 has no kind "Deployment"`},
		"a fault is no denial":            {rule: "require: object.nope", code: exitFailed, has: "FAULT: ", lacks: "REFUSED"},
		"a denial is no fault":            {rule: "require: 'false'", code: exitFailed, has: "REFUSED: ", lacks: "FAULT"},
		"a policy that cannot run":        {match: "[pods], operations: [UPDATE]", rule: label, has: `policy "p" is not run`},
		"Warn mode shows its diff":        {rule: label, more: "mode: Warn", has: "+    a: b", lacks: "1 changed"},
		"a Pod is its controller's": {
			rule: "require: \"request.userInfo.username.endsWith(':replicaset-controller')\"", object: deployment, has: "0 refused",
		},
		"a Namespace is in itself": {
			match: "[namespaces]", rule: "require: \"request.namespace == 'a'\"", object: "{apiVersion: v1, kind: Namespace, metadata: {name: a}}", has: "holds",
		},
		"a rule that finds no containers says so": {
			match: "[gears.example.com]", rule: "images: {docker.io: reg.lan}", object: "{apiVersion: example.com/v1, kind: Gear, metadata: {name: a}}",
			has: `warning: policy "p", rule "r": skipped: found no containers`,
		},
		"a default that is left out says why": {
			rule: "each: containers, default: {securityContext: {allowPrivilegeEscalation: false}}",
			has:  `p/r: container "a": left out securityContext.allowPrivilegeEscalation`, lacks: "nothing to change",
		},
		"the server's own toleration comes first": {
			rule: "default: {spec: {tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}]}}",
			has:  "0 changed",
		},
		"and is not shown":                {rule: "set: {spec: {tolerations: [{key: pool}]}}", has: "+  - key: pool", lacks: "unreachable"},
		"a label that may be absent":      {rule: "when: \"object.metadata.labels.a.startsWith('b')\", " + label, code: exitFailed, has: "write object.metadata.?labels.?a.orValue(...)"},
		"a label that a selector demands": {match: "[pods], objectSelector: {matchLabels: {a: b}}", rule: "require: object.metadata.labels.a == 'b'", lacks: "faults"},
		"a field that no request has":     {rule: "require: request.time != null", code: exitFailed, has: `request has no field "time"`},
	} {
		t.Run(name, func(t *testing.T) {
			text := fmt.Sprintf("apiVersion: graft.sh/v1\nkind: Policy\nname: p\nmatch: [{resources: %s}]\nrules: [{name: r, %s}]\n%s",
				cmp.Or(c.match, "[pods]"), c.rule, c.more)
			shown := graft(t, cmp.Or(c.object, pod), "preview", "--explain", "--as", "ann", "-p", rig.TempFile(t, "p.yaml", text), "-").expect(t, c.code, c.has)
			if all := shown.stdout + shown.stderr; c.lacks != "" && strings.Contains(all, c.lacks) {
				t.Errorf("did not expect %q in: %s", c.lacks, all)
			}
		})
	}
}

func TestPreviewReadsThePolicyConfigMapsThatTheServerDoes(t *testing.T) {
	const configMap = `{apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: %s, labels: {graft.sh/policy: "true"}}, binaryData: {p: %s}}`
	encoded := base64.StdEncoding.EncodeToString([]byte(rig.LabelPolicy("label", "shop", "yes")))
	graft(t, fmt.Sprintf(configMap, "graft-system", encoded), "preview", "-p", "-").expect(t, exitFine, `policy "label" is valid`)
	graft(t, fmt.Sprintf(configMap, "shop", encoded), "preview", "-p", "-").expect(t, exitUsage, `is in namespace "shop"`, "found no policy")
	graft(t, fmt.Sprintf(configMap, "shop", encoded), "preview", "-p", "-", "--graft-namespace", "shop").expect(t, exitFine, "is valid")
}

func TestTheDoctorNamesAMisspeltKind(t *testing.T) {
	graft(t, "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebHookConfiguraton, metadata: {name: a}}", "doctor", "-f", "-").
		expect(t, exitUsage, `did you mean "ValidatingWebhookConfiguration"?`)
}

func TestTheReadyMadePoliciesGetNoWarning(t *testing.T) {
	if shown := graft(t, "", "preview", "-p", "../../config/policies").expect(t, exitFine, "is valid"); shown.stderr != "" {
		t.Error(shown.stderr)
	}
}
