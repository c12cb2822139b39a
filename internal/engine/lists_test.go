package engine_test

import (
	"fmt"
	"testing"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/kube/resource"
)

func inContainer(fields string) string { return "{spec: {containers: [{name: c, " + fields + "}]}}" }

func TestAppendAddsWhatIsMissingOnce(t *testing.T) {
	const args, value = "/spec/containers/0/args/", "/spec/containers/0/env/0/value"
	for name, c := range map[string]patchCase{
		"whole items are compared": {
			rule: `each: containers, append: {args: [--trace, --quiet, --quiet]}`, object: inContainer(`args: [--trace-all, --quiet]`),
			patch: `[{op: add, path: ` + args + `2, value: --trace}]`,
		},
		"an option stays with its value": {
			rule: `each: containers, append: {args: [--config, a, -v, "2"]}`, object: inContainer(`args: [--config, b, a, -v, "2"]`),
			patch: `[{op: add, path: ` + args + `5, value: --config}, {op: add, path: ` + args + `6, value: a}]`,
		},
		"whole words are compared": {
			rule: `each: containers, append: {env: [{name: O, value: -Xa -Xb}]}`, object: inContainer(`env: [{name: O, value: "-Xab  -Xb"}]`),
			patch: `[{op: replace, path: ` + value + `, value: "-Xab  -Xb -Xa"}]`,
		},
		"another separator": {
			rule: `each: containers, separator: ",", append: {env: [{name: O, value: ".svc,b"}]}`, object: inContainer(`env: [{name: O, value: "a.svc, b,"}]`),
			patch: `[{op: replace, path: ` + value + `, value: "a.svc, b,.svc"}]`,
		},
		"words can go first": {
			rule: `each: containers, first: true, separator: ":", append: {env: [{name: O, value: /x}]}`, object: inContainer(`env: [{name: O, value: /bin}]`),
			patch: `[{op: replace, path: ` + value + `, value: "/x:/bin"}]`,
		},
		"an empty variable gets no separator": {
			rule: `each: containers, append: {env: [{name: O, value: a}]}`, object: inContainer(`env: [{name: O}]`),
			patch: `[{op: add, path: ` + value + `, value: a}]`,
		},
		"a value that only the kubelet knows is referred to": {
			rule: `each: containers, append: {env: [{name: O, value: a}]}`, object: inContainer(`env: [{name: O, valueFrom: {secretKeyRef: {key: k}}}]`),
			patch: `[{op: add, path: /spec/containers/0/env/1, value: {name: O, value: $(O) a}}]`,
		},
		"unless it may be missing": {
			rule:   `each: containers, append: {env: [{name: O, value: a}]}`,
			object: inContainer(`env: [{name: O, valueFrom: {secretKeyRef: {key: k, optional: true}}}]`),
		},
		"or is in a template": {
			resource: "deployments", rule: `each: containers, append: {env: [{name: O, value: a}]}`,
			object: "{spec: {template: " + inContainer(`env: [{name: O, valueFrom: {secretKeyRef: {key: k}}}]`) + "}}",
		},
		"an item with the same key is the user's": {
			rule: `append: {spec: {volumes: [{name: a, emptyDir: {}}, {name: b, emptyDir: {}}]}}`, object: `{spec: {volumes: [{name: a, hostPath: {}}]}}`,
			patch: `[{op: add, path: /spec/volumes/1, value: {name: b, emptyDir: {}}}]`,
		},
		"a named container is reached": {
			rule: `append: {spec: {containers: [{name: c, args: [x]}, {name: absent, args: [x]}]}}`, object: inContainer(`args: [a]`),
			patch: `[{op: add, path: ` + args + `1, value: x}]`,
		},
		"an item that a custom resource's defaults have filled in is still there": {
			resource: "widgets.example.com", rule: `append: {spec: {peers: [{host: a}, {host: b}]}}`, object: `{spec: {peers: [{host: a, port: 80}]}}`,
			patch: `[{op: add, path: /spec/peers/1, value: {host: b}}]`,
		},
	} {
		t.Run(name, c.run)
	}
}

func TestFirstKeepsTheOrderAsWritten(t *testing.T) {
	for name, c := range map[string]patchCase{
		"across the rules of a policy": {
			rule: `sidecar: {container: {name: last, image: i}}; first: true, sidecar: {container: {name: a, image: i}}; ` +
				`first: true, default: {spec: {initContainers: [{name: b, image: i}, {name: own, image: i}, {name: c, image: i}]}}`,
			object: `{spec: {initContainers: [{name: own, image: i}], containers: []}}`,
			patch: `[{op: add, path: /spec/initContainers/0, value: {name: a, image: i, restartPolicy: Always}},
				{op: add, path: /spec/initContainers/1, value: {name: b, image: i}}, {op: add, path: /spec/initContainers/2, value: {name: c, image: i}},
				{op: add, path: /spec/initContainers/4, value: {name: last, image: i, restartPolicy: Always}}]`,
		},
		"in a list that an earlier rule made": {
			rule: `each: containers, first: true, append: {args: [a]}; each: containers, first: true, append: {args: [b]}`, object: inContainer("command: [run]"),
			patch: `[{op: add, path: /spec/containers/0/args, value: [a, b]}]`,
		},
		"a variable still follows what it refers to": {
			rule: `each: containers, first: true, set: {env: [{name: A, value: $(P)}, {name: B, value: b}]}`, object: inContainer(`env: [{name: P}, {name: Q}]`),
			patch: `[{op: add, path: /spec/containers/0/env/0, value: {name: B, value: b}}, {op: add, path: /spec/containers/0/env/2, value: {name: A, value: $(P)}}]`,
		},
	} {
		t.Run(name, c.run)
	}
}

func TestRemoveTakesPrefixesAndExpressions(t *testing.T) {
	const labelled = `{metadata: {name: "a*", labels: {a.io/x: "1", a.io/y: "2", ab: "3"}}}`
	for name, c := range map[string]patchCase{
		"a prefix": {
			rule: `remove: ['metadata.labels["a.io/*"]']`, object: labelled,
			patch: `[{op: remove, path: /metadata/labels/a.io~1x}, {op: remove, path: /metadata/labels/a.io~1y}]`,
		},
		"an expression, with quotes of its own": {
			rule: `remove: ['metadata.labels["a.io/${{"k": "x"}["k"]}"]']`, object: labelled, patch: `[{op: remove, path: /metadata/labels/a.io~1x}]`,
		},
		"a list of keys": {
			rule: `remove: ["metadata.labels.${['ab', 'absent']}"]`, object: labelled, patch: `[{op: remove, path: /metadata/labels/ab}]`,
		},
		"a star in the object's text is no wildcard": {rule: `remove: ["metadata.labels.${object.metadata.name}"]`, object: labelled},
		"an empty result is no prefix":               {rule: `remove: ["metadata.labels.${''}*", "metadata.labels.${object.?a}"]`, object: labelled},
		"an item's value": {
			rule: `each: containers, remove: ["env[name=${container.name}]"]`, object: inContainer(`env: [{name: b}, {name: c}]`),
			patch: `[{op: remove, path: /spec/containers/0/env/1}]`,
		},
		"a custom resource may have a star in a key": {
			resource: "widgets.example.com", rule: `remove: ['spec.routes["/*"]']`, object: `{spec: {routes: {"/*": 1, /a: 2}}}`,
			patch: `[{op: remove, path: /spec/routes/~1*}]`,
		},
	} {
		t.Run(name, c.run)
	}
}

func TestEachReachesTheObjectsMetadata(t *testing.T) {
	for name, c := range map[string]patchCase{
		"beside the container's own fields": {
			rule: `each: containers, set: {tty: true, metadata: {labels: {"${container.name}": x}}}`, object: `{metadata: {}, spec: {containers: [{name: c}]}}`,
			patch: `[{op: add, path: /metadata/labels, value: {c: x}}, {op: add, path: /spec/containers/0/tty, value: true}]`,
		},
		"to remove": {
			rule: `each: spec.volumes, remove: ["metadata.labels.${item.name}"]`, object: `{metadata: {labels: {v: x}}, spec: {volumes: [{name: v}]}}`,
			patch: `[{op: remove, path: /metadata/labels/v}]`,
		},
		"from a list of text": {
			rule: `each: metadata.finalizers, set: {metadata: {labels: {"${item}": x}}}`, object: `{metadata: {finalizers: [a]}}`,
			patch: `[{op: add, path: /metadata/labels, value: {a: x}}]`,
		},
		"but an item's own metadata comes first": {
			resource: "statefulsets", rule: `each: spec.volumeClaimTemplates, set: {metadata: {labels: {a: b}}}`, object: `{spec: {volumeClaimTemplates: [{}]}}`,
			patch: `[{op: add, path: /spec/volumeClaimTemplates/0/metadata, value: {labels: {a: b}}}]`,
		},
	} {
		t.Run(name, c.run)
	}
	existing := toJSON(t, `{metadata: {}, spec: {containers: [{name: c}]}}`)
	p := load(t, "pods", `- {name: r, each: containers, set: {tty: true, metadata: {labels: {a: b}}}}`)
	decision, err := mutate(t, p, review(t, admit.Submission{Resource: resource.Pods, Object: existing, OldObject: existing}), shop)
	if want := `[{"op":"add","path":"/metadata/labels","value":{"a":"b"}}]`; err != nil || string(decision.Patch) != want {
		t.Errorf("an existing Pod got %s, %v", decision.Patch, err)
	}
}

func TestPodTemplatesHaveAPodsSafeguards(t *testing.T) {
	inTemplate := func(spec string) string { return "{spec: {groups: [{template: {spec: {" + spec + "}}}]}}" }
	const at, plain = "/spec/groups/0/template/spec", "containers: [{name: c, image: redis}]"
	for name, c := range map[string]patchCase{
		"a Job's sidecar is native": {
			rule: `sidecar: {native: false, container: {name: s, image: i}}`, object: inTemplate(plain + ", restartPolicy: Never"),
			patch: `[{op: add, path: ` + at + `/initContainers, value: [{name: s, image: i, restartPolicy: Always}]}]`,
		},
		"Windows gets no sidecar":  {rule: `sidecar: {container: {name: s, image: i}}`, object: inTemplate(plain + ", os: {name: windows}")},
		"a mount needs its volume": {rule: `each: containers, default: {volumeMounts: [{name: v, mountPath: /v}]}`, object: inTemplate(plain)},
		"a default gives way to root": {
			rule: `each: spec.groups, default: {template: {spec: {securityContext: {runAsNonRoot: true}}}}`, object: inTemplate(plain + ", securityContext: {runAsUser: 0}"),
		},
		"image volumes are rewritten": {
			rule: `images: {quay.io: m.io}`, object: inTemplate(plain + ", volumes: [{name: v, image: {reference: quay.io/a}}]"),
			patch: `[{op: replace, path: ` + at + `/volumes/0/image/reference, value: m.io/a}]`,
		},
	} {
		c.resource, c.fields = "clusters.ray.io", `podTemplates: ["spec.groups[*].template"]`
		t.Run(name, c.run)
	}
}

func TestTheExtensionsOfCEL(t *testing.T) {
	for expression, want := range map[string]string{
		`cel.bind(object, object.a, object + 1) == 2`:                                                  "",
		`regex.replace('a1', r'(\d)', r'<\1>') == 'a<1>' && regex.extract('a1', r'\d').value() == '1'`: "",
		`string(base64.decode(base64.encode(b'a'))) == 'a' && math.least([3, 2]) == 2`:                 "",
		`json.encode({'b': object, 'a': [1]}) == '{"a":[1],"b":{"a":1}}'`:                              "",
		`json.decode(' {"n": 9007199254740993}').n == 9007199254740993`:                                "",
		`yaml.decode('a: &x [no, 1]\nb: *x').b == ['no', 1] && yaml.decode('') == null`:                "",
		`json.decode('{') == 1`:                                        "json.decode: JSON ends early",
		`yaml.decode('a\n---\nb') == 1`:                                "more than one document",
		`json.decode(json.encode(lists.range(30000))) == 1`:            "more than 20000 fields",
		`cel.bind(l, lists.range(5000), l.all(i, math.least(l) == 0))`: "cost limit exceeded",
		`cel.bind(s, json.encode(lists.range(5000)), lists.range(900).all(i, base64.encode(bytes(s)) != '' && json.decode(s) != 1))`: "cost limit exceeded",
		`cel.bind(s, json.encode(lists.range(5000)), regex.replace(s, '.', s) == '')`:                                                "larger than 8 MiB",
	} {
		request := review(t, admit.Submission{Resource: resource.Pods, Object: `{"a":1}`})
		decision, err := validate(t, load(t, "pods", fmt.Sprintf("- {name: r, require: %q}", expression)), request, shop)
		if want == "" && (err != nil || decision.Denial != "") {
			t.Errorf("%s: got %q, %v", expression, decision.Denial, err)
		}
		expectText(t, fmt.Sprint(err), want)
	}
}
