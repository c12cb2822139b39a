package main

import (
	"encoding/binary"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf16"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/rig"
)

const (
	policyHeader = "apiVersion: graft.sh/v1\nkind: Policy\nname: p\nmatch: [{resources: [pods]}]\n"
	cleanPolicy  = policyHeader + `rules: [{name: r, each: containers, set: {env: [{name: PORT, value: "8080"}], resources: {limits: {cpu: "1"}}}}]` + "\n"
	cleanPod     = "apiVersion: v1\nkind: Pod\nmetadata: {name: a, annotations: {note: é}}\nspec:\n  containers: [{name: a, image: a}]\n"
	jsonPod      = `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a","annotations":{"note":"\u00e9"}},"spec":{"containers":[{"name":"a","image":"a"}]}}`
)

func runPreview(t *testing.T, policy, manifests string, flags ...string) outcome {
	t.Helper()
	return graft(t, manifests, append([]string{"preview", "-p", rig.TempFile(t, "policy.yaml", policy), "-"}, flags...)...)
}

func inUTF16(order binary.AppendByteOrder) func(string) string {
	return func(text string) string {
		var data []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
			data = order.AppendUint16(data, unit)
		}
		return string(data)
	}
}

func TestFilesAsPeopleSaveThemGiveTheCleanResult(t *testing.T) {
	want := runPreview(t, cleanPolicy, cleanPod, "-o", "yaml").expect(t, exitFine, `value: "8080"`, `cpu: "1"`, "note: é").stdout
	anchored := strings.NewReplacer("{name: a, annot", "{name: &n a, annot", "image: a", "<<: {image: *n}").Replace(cleanPod)
	inConfigMap := `{apiVersion: v1, kind: ConfigMap, metadata: {name: c, labels: {graft.sh/policy: "true"}}, data: {p: ` +
		string(rig.Try(json.Marshal(cleanPolicy)).Must(t)) + `}}`
	inputs := map[string][2]string{
		"pod":                {strings.Replace(cleanPolicy, "pods", "pod", 1), cleanPod},
		"Pods":               {strings.Replace(cleanPolicy, "pods", "Pods", 1), cleanPod},
		"unquoted numbers":   {strings.ReplaceAll(cleanPolicy, `"`, ""), cleanPod},
		"anchors":            {cleanPolicy, anchored},
		"JSON":               {cleanPolicy, jsonPod},
		"a List":             {cleanPolicy, `{"apiVersion":"v1","kind":"List","items":[` + jsonPod + `]}`},
		"a policy ConfigMap": {inConfigMap, cleanPod},
	}
	for name, save := range map[string]func(string) string{
		"a BOM":           func(text string) string { return "\ufeff" + text },
		"CRLF":            strings.NewReplacer("\n", "\r\n").Replace,
		"UTF-16LE":        inUTF16(binary.LittleEndian),
		"UTF-16BE":        inUTF16(binary.BigEndian),
		"empty documents": func(text string) string { return "---\n# Source: a.yaml\n---\n" + text + "---\n\n---\n" },
	} {
		inputs[name] = [2]string{save(cleanPolicy), save(cleanPod)}
	}
	for name, input := range inputs {
		if got := runPreview(t, input[0], input[1], "-o", "yaml"); got != (outcome{stdout: want}) {
			t.Errorf("%s gives %+v", name, got)
		}
	}
}

func TestAnUnreadableManifestIsAnErrorWithItsCause(t *testing.T) {
	for manifest, want := range map[string]string{
		"":                     "found no Kubernetes object",
		"# nothing\n":          "found no Kubernetes object",
		"kind: Pod\n":          "apiVersion",
		cleanPod + "\tx: 1\n":  "tab",
		jsonPod[:40]:           "stdin:1",
		"```yaml\n" + cleanPod: "Markdown",
	} {
		runPreview(t, cleanPolicy, manifest).expect(t, exitUsage, want)
	}
}

func TestPreviewServesInAPipeline(t *testing.T) {
	refusing := policyHeader + "rules: [{name: r, require: 'false', message: never}]"
	runPreview(t, refusing, cleanPod).expect(t, exitFailed, `REFUSED: policy "p", rule "r": never`)
	runPreview(t, refusing, cleanPod, "-n", "kube-system", "--explain").expect(t, exitFine, "excluded from every policy")
	runPreview(t, refusing+"\nmode: Warn", cleanPod).expect(t, exitFine, "would refuse")
	runPreview(t, policyHeader+"rules: [{name: r, require: object.nothing}]", cleanPod).expect(t, exitFailed, "no such key: nothing")
	graft(t, cleanPolicy, "preview", "-p", "-").expect(t, exitFine, `policy "p" is valid`)

	var list struct {
		Kind  string
		Items []struct{ Kind string }
	}
	shown := runPreview(t, cleanPolicy, rig.Read(t, "cmd/graft/testdata/app.yaml"), "-o", "json").expect(t, exitFine)
	err := json.Unmarshal([]byte(shown.stdout), &list)
	if err != nil || list.Kind != "List" || len(list.Items) != 4 || list.Items[3].Kind != "Pod" {
		t.Errorf("expected a List that ends with the Deployment's Pod: %s", shown.stdout)
	}
}

func TestPreviewWarnsOfWhatItCannotKnowOrRepeat(t *testing.T) {
	growing := policyHeader + `rules: [{name: r, set: {metadata: {annotations: {note: "${object.metadata.annotations.note}!"}}}}]`
	runPreview(t, cleanPolicy, cleanPod+cleanPod).expect(t, exitFine, `"kind" is given again on line 7`)
	runPreview(t, growing, cleanPod).expect(t, exitFine, "a second pass would change it again")
	runPreview(t, policyHeader+"rules: [{name: r, require: size(namespaceObject.metadata.labels) == 1}]", cleanPod).
		expect(t, exitFine, `Namespace "default" is not among the inputs`)

	calling := policyHeader + "calls: {c: {url: 'https://c.example'}}\nrules: [{name: r, require: \"call('c', {}).ok\"}]"
	runPreview(t, calling, cleanPod).expect(t, exitFailed, "--call")
	runPreview(t, calling, cleanPod, "--call", `c={"ok": true}`).expect(t, exitFine, "0 refused")
	runPreview(t, calling, cleanPod, "--call", "c=@"+rig.TempFile(t, "answer", `{"ok": false}`)).expect(t, exitFailed, "this must hold")
	runPreview(t, calling, cleanPod, "--call", "c=yes").expect(t, exitUsage, "must be JSON")
	runPreview(t, calling, cleanPod, "--call", "d=1").expect(t, exitUsage, `no policy has a call named "d"`)
}

func TestPreviewWarnsOfAMountThatThePoliciesLeaveWithoutAVolume(t *testing.T) {
	const warning = `volume "logs"`
	sidecar := policyHeader + "rules: [{name: r, sidecar: {container: {name: s, image: s, volumeMounts: [{name: logs, mountPath: /l}]}}}]"
	withVolume := cleanPod + "  volumes: [{name: logs, emptyDir: {}}]\n"
	mounting := strings.NewReplacer("image: a", "image: a, volumeMounts: [{name: logs, mountPath: /l}]").Replace
	withClaim := `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: a},
  spec: {volumeClaimTemplates: [{metadata: {name: logs}}], template: {spec: {containers: [{name: a, image: a}]}}}}`
	for name, test := range map[string]struct {
		policy, manifest string
		warns            bool
	}{
		"a sidecar's mount":         {sidecar, cleanPod, true},
		"a removed volume":          {policyHeader + "rules: [{name: r, remove: [spec.volumes]}]", mounting(withVolume), true},
		"the Pod's own volume":      {sidecar, withVolume, false},
		"a StatefulSet's claim":     {strings.Replace(sidecar, "[pods]", "[pods, statefulsets]", 1), withClaim, false},
		"the manifest's own defect": {cleanPolicy, mounting(cleanPod), false},
	} {
		if got := runPreview(t, test.policy, test.manifest).expect(t, exitFine); strings.Contains(got.stdout, warning) != test.warns {
			t.Errorf("%s gives:\n%s", name, got.stdout)
		}
	}
}

func TestPreviewRefusesAPodThatItsWorkloadWouldNotFind(t *testing.T) {
	const template = "template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: a}]}}"
	for _, workload := range []string{
		"{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {selector: {matchLabels: {app: a}}, " + template + "}}",
		"{apiVersion: v1, kind: ReplicationController, metadata: {name: a}, spec: {selector: {app: a}, " + template + "}}",
		"{apiVersion: v1, kind: ReplicationController, metadata: {name: a}, spec: {" + template + "}}",
	} {
		for rule, isLost := range map[string]bool{
			"set: {metadata: {labels: {app: b}}}":  true,
			"remove: [metadata.labels]":            true,
			"set: {metadata: {labels: {more: b}}}": false,
		} {
			code, text := exitFine, "1 changed, 0 refused"
			if isLost {
				code, text = exitFailed, "selects by the label app"
			}
			runPreview(t, policyHeader+"rules: [{name: r, "+rule+"}]", workload).expect(t, code, text)
		}
	}
}

func TestRulesSeeTheServersDefaultsAndTheOutputHasNone(t *testing.T) {
	injecting := policyHeader + `rules: [{name: s, sidecar: {container: {name: s, image: s, resources: {limits: {cpu: 1}}}}},
		{name: r, each: spec.initContainers, require: "item.imagePullPolicy == 'Always' && has(item.resources.requests.cpu)"}]`
	shown := runPreview(t, injecting, cleanPod, "-o", "yaml").expect(t, exitFine, "restartPolicy: Always").stdout
	if strings.Contains(shown, "imagePullPolicy") || strings.Contains(shown, "requests") {
		t.Errorf("the output has defaults:\n%s", shown)
	}
	copying := strings.Replace(policyHeader, "pods", "secrets", 1) + `rules: [{name: r, set: {data: {b: "${object.data.a}"}}}]`
	runPreview(t, copying, "{apiVersion: v1, kind: Secret, stringData: {a: x}}", "-o", "yaml").
		expect(t, exitFine, "data:\n  a: eA==\n  b: eA==\n")
	runPreview(t, cleanPolicy, `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db},
		spec: {template: {spec: {containers: [{name: a}]}}, volumeClaimTemplates: [{metadata: {name: data}}]}}`, "-o", "yaml").
		expect(t, exitFine, "name: db-0", "claimName: data-db-0")
}

func TestTheDoctorsFlagsDecideItsExitCode(t *testing.T) {
	const slow = `{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: c},
		webhooks: [{name: w.example, clientConfig: {url: "https://w.example"}, sideEffects: None, timeoutSeconds: 30}]}`
	for flags, code := range map[string]int{
		"": exitFailed, "-o json": exitFailed, "--fail-on error": exitFine, "--fail-on never": exitFine, "--ignore long-timeout": exitFine,
		"--ignore long-timeout:w.example": exitFine, "--ignore long-timeout:c": exitFine, "--ignore long-timeout:other": exitFailed,
	} {
		shown := graft(t, slow, append([]string{"doctor", "-f", "-"}, strings.Fields(flags)...)...).expect(t, code)
		if strings.Contains(shown.stdout, "\x1b") {
			t.Errorf("%q gives colour to a pipe", flags)
		}
	}
	graft(t, strings.Replace(slow, "sideEffects", "failurePolicy: fail, sideEffects", 1), "doctor", "-f", "-").
		expect(t, exitUsage, "failurePolicy must be one of [Fail Ignore]")
}

// Whatever a file holds, the commands that read manifests end with an answer.
func FuzzAnyManifestGetsAnAnswer(f *testing.F) {
	for _, seed := range []string{
		cleanPod, jsonPod, inUTF16(binary.LittleEndian)(cleanPod),
		rig.Read(f, "cmd/graft/testdata/app.yaml"), rig.Read(f, "config/default/deployment.yaml"),
	} {
		f.Add(seed)
	}
	policy := rig.TempFile(f, "policy.yaml", cleanPolicy)
	f.Fuzz(func(t *testing.T, manifest string) {
		graft(t, manifest, "doctor", "-f", "-")
		shown := graft(t, manifest, "preview", "-p", policy, "-o", "json", "-")
		if shown.code != exitUsage && !json.Valid([]byte(shown.stdout)) {
			t.Errorf("the output is not JSON: %s", shown.stdout)
		}
		if strings.Contains(shown.stderr, admit.Panic{}.Error()) {
			t.Error(shown.stderr)
		}
	})
}
