package engine_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
)

func TestABadRuleIsAnErrorWithLineAndCause(t *testing.T) {
	for rule, want := range map[string]string{
		`sett: {}`:                       `unknown field "sett"; did you mean "set"?`,
		`when: "true"`:                   `the rule has no action`,
		`set: {}, default: {}`:           `a rule has one action`,
		`set: {}, message: m`:            `message goes only with require`,
		`set: [a]`:                       `expected a map`,
		`set: {metadata: {lables: {}}}`:  `ObjectMeta has no field "lables"; did you mean "labels"?`,
		`set: {spec: {hostPID: maybe}}`:  `spec.hostPID: expected true or false, not text`,
		`set: {spec: {containers: {}}}`:  `expected a list, not a map`,
		`set: {spec: {nodeName: null}}`:  `use remove to delete a field`,
		`set: {spec: {}, spec: {}}`:      `"spec" is given twice`,
		`set: {spec: {volumes: [{}]}}`:   `each item needs its name`,
		`set: {spec: {nodeName: "${x"}}`: `${ is never closed`,

		`set: {metadata: {labels: {a: "not legal"}}}`:                        `"not legal" is not a legal value`,
		`set: {metadata: {labels: {"a b": c}}}`:                              `"a b" is not a legal key`,
		`set: {spec: {nodeName: "${HOME}"}}`:                                 `undeclared reference to 'HOME'; write $${`,
		`each: containers, set: {env: [{name: A}, {name: A}]}`:               `an earlier item has the same name`,
		`each: containers, set: {resources: {limits: {memory: 1 GB}}}`:       `"1 GB" is not a quantity`,
		`each: spec.nodeName, set: {}`:                                       `spec.nodeName is text`,
		`require: ! has(object.spec)`:                                        `must be in quotes`,
		`set: {spec: {hostname: "é", nodeName: ! a}}`:                        `must be in quotes`,
		`each: containers, set: {imagePullPolicy: always}`:                   `expected Always or IfNotPresent or Never`,
		`each: containers, set: {resources: {requests: {mem: 1}}}`:           `expected cpu, memory`,
		`each: containers, set: {env: [{name: A, value: a, valueFrom: {}}]}`: `value and valueFrom exclude each other`,
		`each: metadata.finalizers, set: "${item + 'x'}"`:                    `each item is text`,
		`remove: ["spec.containers[name=a*]"]`:                               `compared whole`,
		`require: "lookup('secrets', 'a', 'b') != null"`:                     `use .hasValue()`,
		`when: "1 +", set: {}`:                                               `invalid expression`,
		`when: "1 + 1", set: {}`:                                             `the condition gives int`,
		`when: "${true}", set: {}`:                                           `write it without ${...}`,
		`when: !has(object.spec) , set: {}`:                                  `must be in quotes`,
		`when: "container.name == ''", set: {}`:                              `container exists only in a rule with each: containers`,
		`when: "owner == null", set: {}`:                                     `owner exists only in a lineage rule`,
		`require: "lookup('secrets', 'a', 'b').hasValue()"`:                  `add it to the policy's lookups`,
		`require: "lookup(object.kind, 'a', 'b').hasValue()"`:                `must be a name in quotes`,
		`require: "call('x', {}) == 1"`:                                      `the policy's calls do not define it`,
		`require: "true", action: Block`:                                     `expected Deny or Warn`,
		`remove: [.]`:                                                        `the rule has no each`,
		`remove: ["spec.containers[0]"]`:                                     `choose items with [name=value]`,
		`remove: [spec.containers.image]`:                                    `image is inside the items of a list`,
		`remove: [/metadata/labels]`:                                         `is not a path`,
		`sidecar: {container: {name: a}}`:                                    `needs a name and an image`,
		`sidecar: {container: {name: A_, image: b}}`:                         `"A_" is not a legal value`,
		`sidecar: {container: {name: a, image: b, restartPolicy: Never}}`:    `native decides it`,
		`images: {redis: reg.lan/x}`:                                         `"redis" is not a registry`,
		`images: {docker.io: "https://reg.lan"}`:                             `is not a registry`,
		`images: {a.io: b.io, b.io: c.io}`:                                   `do not map a mirror onward`,
		`each: containers, lineage: {}`:                                      `takes no each`,
		`lineage: {through: [widgets]}`:                                      `write a custom one as plural.group`,
	} {
		_, err := engine.Load("p.yaml", []byte(header+"match: [{resources: [pods]}]\nrules:\n- {name: r, "+rule+"}"))
		expectText(t, fmt.Sprint(err), `p.yaml:6: rule "r": `, want)
	}
}

func TestABadMatchIsAnErrorWithLineAndCause(t *testing.T) {
	for match, want := range map[string]string{
		`resources: ["*"]`:                           "a wildcard",
		`resources: ["pods/*"]`:                      "a wildcard",
		`resources: [nodes/status]`:                  "stops them from joining",
		`resources: [Lease]`:                         "leader election",
		`resources: [tokenreviews]`:                  "stops authentication",
		`resources: [subjectaccessreviews]`:          "stops authentication",
		`resources: [csr]`:                           "stops nodes from joining",
		`resources: [clusterroles]`:                  "block an upgrade",
		`resources: [clusterrolebindings]`:           "block an upgrade",
		`resources: [mutatingwebhookconfigurations]`: "never sends",
		`resources: [podz]`:                          "not a built-in resource",
		`resources: [ingresess.networking.k8s.io]`:   `did you mean "ingresses"?`,
		`resources: [ingress.k8s.io]`:                `did you mean "ingresses"?`,
		`resources: [pods/logs]`:                     `no subresource "logs"`,
		`resources: pods`:                            `expected a list, not "pods"`,
		`resources: [pods], operations: [PATCH]`:     "expected CREATE or UPDATE",
		`resources: [pods], timeoutSeconds: 31`:      "from 1 to 30",
		`resources: [pods], failurePolicy: Open`:     "expected Fail or Ignore",
		`resources: [pods], objectSelector: {a: b}`:  "the fields here are matchExpressions, matchLabels",
		`resources: [pods], objectSelector: {matchExpressions: [{key: a, operator: In}]}`: "invalid selector",
	} {
		_, err := engine.Load("p.yaml", []byte(header+"match: [{"+match+"}]\nrules: [{name: r, set: {}}]"))
		expectText(t, fmt.Sprint(err), "p.yaml:4: ", want)
	}
}

func TestABadFileIsAnErrorWithItsCause(t *testing.T) {
	const rest = "match: [{resources: [pods]}]\nrules: [{name: r, set: {}}]\n"
	for text, want := range map[string]string{
		"# nothing\n":                           "p.yaml: the file holds no policy",
		header:                                  `p.yaml:1: "match" is missing`,
		"kind: ConfigMap":                       `expected kind Policy, not "ConfigMap"`,
		header + "match:\n\t- a":                "indent with spaces",
		"```yaml\n" + header:                    "p.yaml:1: invalid YAML: found character that cannot start any token; take out the Markdown fence",
		"a:\u00a0b\nc: d":                       "a no-break space",
		header + "# caf\xe9\n":                  "p.yaml:4: the text is not UTF-8",
		header + rest + "---\n" + header + rest: `p.yaml:9: an earlier policy is also named "p"`,
		"a: &a [*a]":                            "nested too deeply",
		header + rest + "calls: {c: {url: 'http://x'}}":                                            "url must be https",
		header + rest + "calls: {c: {url: 'https://x', timeout: 2}}":                               "with its unit",
		header + "match: [{resources: [pods], operations: [DELETE]}]\nrules: [{name: r, set: {}}]": "only CREATE and UPDATE can change an object",
		header + "match: [{resources: [services]}]\nrules: [{name: r, images: {}}]":                "images needs a Pod or a pod template, and services have none",
	} {
		_, err := engine.Load("p.yaml", []byte(text))
		expectText(t, fmt.Sprint(err), want)
	}
}

func TestResourcesMayBeSpelledAsKubectlTakesThem(t *testing.T) {
	got := fmt.Sprint(load(t, "pod, Pods, po, Deployment, deployments.v1.apps, ing, pods/binding, Widgets.example.com", "- {name: r, set: {}}").Resources())
	if want := "[pods deployments.apps ingresses.networking.k8s.io pods/binding widgets.example.com pods/ephemeralcontainers bindings]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestRulesThatCannotDoWhatWasMeantGetAWarning(t *testing.T) {
	for _, c := range []struct{ resources, rule, want string }{
		{"pods", `each: containers, default: {imagePullPolicy: Always}`, "fills in imagePullPolicy before any webhook runs, so this default never applies; use set"},
		{"pods", `default: {spec: {dnsPolicy: Default}}`, "fills in dnsPolicy"},
		{"pods", `each: containers, default: {livenessProbe: {timeoutSeconds: 5}}`, "fills in timeoutSeconds"},
		{"pods", `each: containers, default: {livenessProbe: {timeoutSeconds: 5, tcpSocket: {port: 1}}}`, ""},
		{"pods", `each: containers, default: {ports: [{containerPort: 53, protocol: UDP}]}`, ""},
		{"jobs", `default: {spec: {backoffLimit: 2}}`, "fills in backoffLimit"},
		{"cronjobs", `default: {spec: {jobTemplate: {spec: {backoffLimit: 2}}}}`, ""},
		{"pods, services", `when: "true", set: {spec: {nodeName: a}}`, "does not fit services"},
		{"pods, services", `when: "object.kind == 'Pod'", set: {spec: {nodeName: a}}`, ""},
		{"pods, services", `when: "request.resource.resource == 'pods'", set: {spec: {nodeName: a}}`, ""},
		{"pods", `require: "!has(object.spec.hostNetwrok)"`, `did you mean "hostNetwork"?`},
		{"pods", `each: containers, require: "!container.?securityContext.?priviledged.orValue(false)"`, `did you mean "privileged"?`},
		{"pods", `each: spec.volumes, require: "!('hostpath' in item)"`, `did you mean "hostPath"?`},
		{"pods", `each: containers, require: "has(container.targetContainerName) || 'a b' in object.metadata.labels"`, ""},
		{"services, pods", `require: "!has(object.spec.hostNetwork)"`, "does not fit services"},
		{"pods, deployments", `require: "!object.spec.?hostPID.orValue(false)"`, "does not fit deployments.apps: it reads object.spec.hostPID"},
		{"pods, deployments", `require: "!object.spec.?template.?spec.?hostPID.orValue(object.spec.?hostPID.orValue(false))"`, ""},
		{"pods, deployments", `require: "has(object.metadata.labels)"`, ""},
		{"pods", `set: {spec: {serviceAccountName: runner}}`, ""},
		{"deployments", `set: {spec: {template: {spec: {serviceAccountName: runner}}}}`, ""},
		{"pods", `remove: [spec.dnsPolicy]`, "fills in dnsPolicy again"},
		{"pods", `default: {spec: {tolerations: [{key: node.kubernetes.io/unreachable, effect: NoExecute, operator: Exists}]}}`, "use set"},
		{"pods", `default: {spec: {tolerations: [{key: pool, effect: NoExecute, operator: Exists}]}}`, ""},
		{"statefulsets", `default: {spec: {persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}}}`, "use set"},
		{"jobs", `default: {spec: {podReplacementPolicy: Failed}}`, "use set"},
		{"networkpolicies", `default: {spec: {policyTypes: [Egress]}}`, "use set"},
		{"hpa", `default: {spec: {minReplicas: 2}}`, "use set"},
		{"widgets.example.com", `require: "has(object.spec.anything)"`, ""},
	} {
		p := load(t, c.resources, "- {name: r, "+c.rule+"}")
		switch warnings := slices.Concat(p.Defects, p.Warnings); {
		case len(warnings) != min(len(c.want), 1):
			t.Errorf("%s gets the warnings %q", c.rule, warnings)
		case c.want != "":
			expectText(t, warnings[0], `p.yaml:6: rule "r"`, c.want)
		}
	}
}

func TestOwnersAreTrimmedToWhatRulesRead(t *testing.T) {
	for condition, want := range map[string]policy.OwnerKeys{
		"owner.kind == 'Job'":                                {},
		"owner.metadata.labels.a == owner.metadata.name":     {Labels: []string{"a"}},
		"'b/c' in owner.metadata.?annotations.orValue({})":   {Annotations: []string{"b/c"}},
		"owner.metadata.labels[?'d'].hasValue()":             {Labels: []string{"d"}},
		"has(owner.metadata.labels.e)":                       {Labels: []string{"e"}},
		"owner.metadata.labels.exists(k, k.startsWith('a'))": {Labels: []string{"*"}},
		"owner.metadata.labels[object.kind] == ''":           {Labels: []string{"*"}},
		"[owner].exists(o, has(o.metadata.labels.a))":        {Labels: []string{"*"}, Annotations: []string{"*"}},
	} {
		got := load(t, "pods", fmt.Sprintf("- {name: r, lineage: {stopWhen: %q}}", condition)).Needs.OwnerKeys
		if !slices.Equal(got.Labels, want.Labels) || !slices.Equal(got.Annotations, want.Annotations) {
			t.Errorf("%s keeps %+v, want %+v", condition, got, want)
		}
	}
}

// readyMade returns the text of each ready-made policy.
func readyMade(t testing.TB) (texts [][]byte) {
	files, _ := filepath.Glob("../../config/policies/*/policy.yaml")
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		texts = append(texts, text)
	}
	if texts == nil {
		t.Fatal("found no ready-made policy")
	}
	return texts
}

// This reaches the parsers of YAML, resources, paths, ${...} and mirrors.
func FuzzLoadNamesTheFileOrSucceeds(f *testing.F) {
	for _, text := range readyMade(f) {
		f.Add(text)
	}
	f.Add([]byte(header + "match: [{resources: [pods]}]\nrules:\n" + `- {name: a, remove: ['spec.containers[*].env[name="A"]', 'metadata.labels["a/b"]']}
- &b {name: b, set: {spec: {nodeName: "$${a}${ {'}': r'''\\'''}['}'] }"}}}
- {<<: *b, name: c}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if policies, err := engine.Load("p.yaml", text); err != nil {
			expectText(t, err.Error(), "p.yaml:")
			if strings.Contains(err.Error(), "a bug in Graft") {
				t.Fatal(err)
			}
		} else if len(policies) == 0 {
			t.Fatal("neither a policy nor an error")
		}
	})
}

func TestAMatchThatCanNeverSelectIsADefect(t *testing.T) {
	for match, want := range map[string]string{
		"resources: [pods/exec], operations: [CREATE]":                          "never selects pods/exec, whose requests have the operations [CONNECT]",
		"resources: [pods], operations: [CONNECT]":                              "never selects pods,",
		"resources: [pods/exec], objectSelector: {matchLabels: {a: b}}":         "an objectSelector cannot work for pods/exec",
		"resources: [deployments/scale], objectSelector: {matchLabels: {a: b}}": "an objectSelector cannot work",
		"resources: [pods, pods/exec], operations: [CREATE, CONNECT]":           "",
		"resources: [pods/status], objectSelector: {matchLabels: {a: b}}":       "",
	} {
		policies, err := engine.Load("p.yaml", []byte(header+"match: [{"+match+"}]\nrules: [{name: r, require: 'true'}]"))
		if err != nil || len(policies[0].Defects) != min(len(want), 1) {
			t.Fatalf("%s gives %+v, %v", match, policies, err)
		}
		expectText(t, fmt.Sprint(policies[0].Defects), want)
	}
}

func TestOneRuleForEachKindGetsNoWarning(t *testing.T) {
	p := load(t, "jobs, cronjobs", `
- {name: jobs, set: {spec: {template: {metadata: {labels: {a: b}}}}}}
- {name: cronjobs, set: {spec: {jobTemplate: {spec: {template: {metadata: {labels: {a: b}}}}}}}}`)
	if p.Warnings != nil {
		t.Errorf("it gets %q", p.Warnings)
	}
}

func TestOnlyARuleThatCouldBeBeatenGuardsASubresource(t *testing.T) {
	for _, c := range []struct{ resources, rule, want string }{
		{"pods", `each: containers, require: "has(container.resources.limits)"`, "[pods/resize]"},
		{"pods", `require: "object.spec.containers.all(c, has(c.resources.limits))"`, "[pods/resize]"},
		{"pods", `each: containers, require: "container.image != ''"`, "[]"},
		{"statefulsets", `require: "object.spec.replicas < 3"`, "[statefulsets.apps/scale]"},
		{"statefulsets", `require: "false"`, "[statefulsets.apps/scale]"},
		{"statefulsets", `require: "has(object.metadata.labels)"`, "[statefulsets.apps/status]"},
		{"statefulsets", `require: "has(object.spec.serviceName)"`, "[]"},
		{"pods", `require: "has(object.metadata.labels.team)"`, "[pods/status pods/binding bindings]"},
		{"widgets.example.com", `require: "has(object.metadata.labels.team)"`, "[]"},
		{"widgets.example.com", `require: "object.spec.size < 3"`, "[widgets.example.com/scale]"},
		{"statefulsets", `set: {spec: {replicas: 1}}`, "[]"},
	} {
		var doors []resource.Name
		for _, guard := range load(t, c.resources, "- {name: r, "+c.rule+"}").Match[0].Guards {
			doors = append(doors, guard.Resource)
		}
		if got := fmt.Sprint(doors); got != c.want {
			t.Errorf("%s guards %s, want %s", c.rule, got, c.want)
		}
	}
}

func TestOnlyWhatCanNeverWorkIsADefect(t *testing.T) {
	for rule, isDefect := range map[string]bool{
		`require: "!object.spec.?hostPid.orValue(false)"`:                true,
		`require: "!has(object.spec.hostNetwrok)"`:                       true,
		`require: "request.userinfo.username != 'ann'"`:                  true,
		`default: {spec: {dnsPolicy: Default}}`:                          true,
		`require: "!has(object.spec.quantumEntanglement)"`:               false,
		`each: containers, require: "!has(container.teleportationMode)"`: false,
	} {
		p := load(t, "pods", "- {name: r, "+rule+"}")
		if len(p.Defects)+len(p.Warnings) != 1 || (p.Defects != nil) != isDefect {
			t.Errorf("%s has the defects %q and the warnings %q", rule, p.Defects, p.Warnings)
		}
	}
}

func TestABooleanLoadsInEachOfItsSpellings(t *testing.T) {
	for _, action := range []string{
		"sidecar: {native: True, container: {name: a, image: b, restartPolicy: Always}}", "lineage: {labels: False}", "lineage: {labels: no}",
	} {
		text := "{apiVersion: graft.sh/v1, kind: Policy, name: p, match: [{resources: [pods]}], rules: [{name: r, " + action + "}]}"
		if _, err := engine.Load("p.yaml", []byte(text)); err != nil {
			t.Errorf("%s: %v", action, err)
		}
	}
}

func TestARuleThatCanNeverMeetItsSubjectIsADefect(t *testing.T) {
	const deletes, execs, pods = "resources: [pods], operations: [DELETE]", "resources: [pods/exec]", "resources: [pods]"
	for _, c := range []struct{ match, rule, want string }{
		{deletes, `require: "!object.?metadata.?labels.?keep.hasValue()"`, "read oldObject"},
		{deletes, `require: "!(object == null ? oldObject : object).?metadata.?labels.?keep.hasValue()"`, ""},
		{deletes, `each: containers, require: "container.name != 'a'"`, ""},
		{execs, `require: "!object.?metadata.?labels.?keep.hasValue()"`, "only the options"},
		{execs, `require: "!object.?stdin.orValue(false)"`, ""},
		{pods, `images: {docker.io: m.example}, keep: ["https://quay.io"]`, "no URL"},
	} {
		policies, err := engine.Load("p.yaml", fmt.Appendf(nil, "%smatch: [{%s}]\nrules: [{name: r, %s}]", header, c.match, c.rule))
		if err != nil || len(policies[0].Defects) != min(len(c.want), 1) {
			t.Fatalf("%s: %v, %v", c.rule, err, policies)
		}
		expectText(t, fmt.Sprint(policies[0].Defects), c.want)
	}
}
