package engine_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/kube/resource"
)

// The cases that depend on what the API server does are in test/integration.

// A patchCase is a rule, or several with "; " between them, and the patch that it gives for an object.
type patchCase struct{ resource, fields, rule, user, object, patch string }

func (c patchCase) run(t *testing.T) {
	var rules string
	for i, rule := range strings.Split(c.rule, "; ") {
		rules += fmt.Sprintf("- {name: r%d, %s}\n", i, rule)
	}
	p := load(t, cmp.Or(c.resource, "pods"), rules+c.fields)
	a := admit.Submission{Resource: p.Resources()[0], Object: toJSON(t, c.object), User: c.user}
	decision, err := mutate(t, p, review(t, a), shop)
	if got := cmp.Or(string(decision.Patch), "null"); err != nil || !equalJSON(got, toJSON(t, c.patch)) {
		t.Fatalf("got %s, %v\nwant %s", got, err, toJSON(t, c.patch))
	}
	a.Object = apply(t, a.Object, decision.Patch)
	if again, err := mutate(t, p, review(t, a), shop); err != nil || again.Patch != nil {
		t.Errorf("a second pass gave %s, %v", again.Patch, err)
	}
}

func TestPatchesTouchOnlyWhatARuleNames(t *testing.T) {
	for name, c := range map[string]patchCase{
		"unknown fields and large numbers are left alone": {
			rule:   `set: {metadata: {labels: {a: b}}}`,
			object: `{metadata: {labels: {x: z}}, spec: {novelty: {big: 9007199254740993}}}`,
			patch:  `[{op: add, path: /metadata/labels/a, value: b}]`,
		},
		"a subject is not appended again once it has its default": {
			resource: "rolebindings", rule: `append: {subjects: [{kind: User, name: ann}]}`,
			object: `{subjects: [{kind: User, apiGroup: rbac.authorization.k8s.io, name: ann}]}`,
		},
		"a missing parent is made": {
			rule: `set: {metadata: {labels: {a: b}}}`, object: `{metadata: {name: p, labels: null}}`,
			patch: `[{op: replace, path: /metadata/labels, value: {a: b}}]`,
		},
		"keys are escaped": {
			resource: "widgets.example.com", rule: `set: {spec: {corp.io/team: a, a~b: c}}`, object: `{spec: {}}`,
			patch: `[{op: add, path: /spec/corp.io~1team, value: a}, {op: add, path: /spec/a~0b, value: c}]`,
		},
		"one init container changes in place": {
			rule:   `each: containers, when: "container.name == 'migrate'", set: {image: new}`,
			object: `{spec: {initContainers: [{name: fetch}, {name: migrate, image: old}, {name: warm}], containers: []}}`,
			patch:  `[{op: replace, path: /spec/initContainers/1/image, value: new}]`,
		},
		"unquoted values become the text they were written as": {
			rule: `each: containers, set: {env: [{name: A, value: 8080}, {name: B, value: 1.10}, {name: C, value: no}], resources: {limits: {cpu: 0.5}}, tty: yes}`, object: `{spec: {containers: [{}]}}`,
			patch: `[{op: add, path: /spec/containers/0/env, value: [{name: A, value: "8080"}, {name: B, value: "1.10"}, {name: C, value: "no"}]},
				{op: add, path: /spec/containers/0/resources, value: {limits: {cpu: 500m}}}, {op: add, path: /spec/containers/0/tty, value: true}]`,
		},
		"what the server would store the same is no change": {
			rule:   `set: {spec: {hostPID: false, tolerations: [], volumes: [{name: v, secret: {secretName: s}}], overhead: {cpu: 0.5}}}`,
			object: `{spec: {volumes: [{name: v, secret: {secretName: s, defaultMode: 420}}], overhead: {cpu: 500m}}}`,
		},
		"one expression keeps its type, and an empty optional is left out": {
			rule: `set: {spec: {priority: "${1 + 1}", nodeName: "${object.?nope}", nodeSelector: "${object.metadata.labels}", subdomain: "${2}"}}`, object: `{metadata: {labels: {a: b}}, spec: {}}`,
			patch: `[{op: add, path: /spec/priority, value: 2}, {op: add, path: /spec/nodeSelector, value: {a: b}}, {op: add, path: /spec/subdomain, value: "2"}]`,
		},
		"an empty optional takes with it what would change its meaning": {
			rule: `set: {spec: {tolerations: [{key: "${object.?a}", operator: Exists}], imagePullSecrets: [{name: "${object.?a}"}], nodeSelector: {a: "${object.?a}"},
				containers: [{name: c, workingDir: "${object.?a}", args: [x, "${object.?a}"], env: [{name: A, value: "${object.?a}"}]}]}}`,
			object: `{spec: {containers: [{name: c, env: [{name: A, value: own}]}]}}`,
			patch:  `[{op: add, path: /spec/containers/0/args, value: [x]}]`,
		},
		"a variable that is replaced comes after the new ones that it needs": {
			rule: `each: containers, set: {env: [{name: IP, value: a}, {name: URL, value: $(IP)}]}`, object: `{spec: {containers: [{env: [{name: URL}]}]}}`,
			patch: `[{op: remove, path: /spec/containers/0/env/0},
				{op: add, path: /spec/containers/0/env/0, value: {name: IP, value: a}}, {op: add, path: /spec/containers/0/env/1, value: {name: URL, value: $(IP)}}]`,
		},
		"a container's default does not override the Pod's setting": {
			rule:   `each: containers, default: {securityContext: {runAsUser: 1000, runAsGroup: 1000, seccompProfile: {type: RuntimeDefault}}}`,
			object: `{spec: {securityContext: {runAsUser: 999, seccompProfile: {type: Unconfined}}, containers: [{}]}}`,
			patch:  `[{op: add, path: /spec/containers/0/securityContext, value: {runAsGroup: 1000}}]`,
		},
		"a toleration of another value is another toleration": {
			rule: `set: {spec: {tolerations: [{key: pool, value: a, operator: Equal}, {key: pool, value: b}]}}`, object: `{spec: {tolerations: [{key: pool, value: a, operator: Equal}]}}`,
			patch: `[{op: add, path: /spec/tolerations/1, value: {key: pool, value: b}}]`,
		},
		"a new container is fitted to its list": {
			rule: `set: {spec: {initContainers: [{name: a, image: a, livenessProbe: {exec: {}}}]}}`, object: `{spec: {}}`,
			patch: `[{op: add, path: /spec/initContainers, value: [{name: a, image: a}]}]`,
		},
		"a custom workload gains no container without an image": {
			resource: "rollouts.argoproj.io", rule: `set: {spec: {containers: [{name: a, tty: true}]}}`, object: `{spec: {containers: []}}`,
		},
		"text from the object stays text": {
			rule: `set: {metadata: {annotations: {b: "${object.metadata.annotations.a}", "${'c'}": "$${x} ${'}'}"}}}`, object: `{metadata: {annotations: {a: "\"}]\n${1}: [x"}}}`,
			patch: `[{op: add, path: /metadata/annotations/b, value: "\"}]\n${1}: [x"}, {op: add, path: /metadata/annotations/c, value: "${x} }"}]`,
		},
		"command is one value, and ports are keyed by protocol too": {
			rule:   `each: containers, set: {command: [b], ports: [{containerPort: 53, name: tcp}, {containerPort: 53, protocol: UDP}]}`,
			object: `{spec: {containers: [{command: [a, z], ports: [{containerPort: 53, protocol: TCP}]}]}}`,
			patch: `[{op: replace, path: /spec/containers/0/command, value: [b]}, {op: add, path: /spec/containers/0/ports/0/name, value: tcp},
				{op: add, path: /spec/containers/0/ports/1, value: {containerPort: 53, protocol: UDP}}]`,
		},
		"a variable goes before its first use, with those that it needs": {
			rule: `each: containers, set: {env: [{name: A, value: a}, {name: B, value: $(A)}]}`, object: `{spec: {containers: [{env: [{name: P}, {name: Q, value: $(B)}]}]}}`,
			patch: `[{op: add, path: /spec/containers/0/env/1, value: {name: A, value: a}}, {op: add, path: /spec/containers/0/env/2, value: {name: B, value: $(A)}}]`,
		},
		"set reaches each variable of a repeated name": {
			rule: `each: containers, set: {env: [{name: A, value: new}]}`, object: `{spec: {containers: [{env: [{name: A, value: new}, {name: A, value: last}]}]}}`,
			patch: `[{op: remove, path: /spec/containers/0/env/1}, {op: add, path: /spec/containers/0/env/1, value: {name: A, value: new}}]`,
		},
		"remove takes keys with dots, and items by a field": {
			rule:   `remove: [metadata.annotations.corp.io/team, "spec.containers[*].env[name=DEBUG]", spec.nodeName]`,
			object: `{metadata: {annotations: {corp.io/team: a}}, spec: {containers: [{env: [{name: DEBUG}, {name: A}]}]}}`,
			patch:  `[{op: remove, path: /metadata/annotations/corp.io~1team}, {op: remove, path: /spec/containers/0/env/0}]`,
		},
		"each removes the items that when picks": {
			rule: `each: spec.tolerations, when: "item.key != 'b'", remove: [.]`, object: `{spec: {tolerations: [{key: a}, {key: b}, {key: c}]}}`,
			patch: `[{op: remove, path: /spec/tolerations/2}, {op: remove, path: /spec/tolerations/0}]`,
		},
		"a loop may reuse a variable's name": {
			rule: `when: "object.spec.containers.all(container, container.name == 'a')", set: {spec: {nodeName: x}}`, object: `{spec: {containers: [{name: a}]}}`,
			patch: `[{op: add, path: /spec/nodeName, value: x}]`,
		},
		"containers are found in a CronJob": {
			resource: "cronjobs", rule: `each: containers, set: {workingDir: "/${namespaceObject.metadata.labels.tenant}"}`,
			object: `{spec: {jobTemplate: {spec: {template: {spec: {containers: [{}]}}}}}}`,
			patch:  `[{op: add, path: /spec/jobTemplate/spec/template/spec/containers/0/workingDir, value: /acme}]`,
		},
		"and in a custom workload": {
			resource: "rollouts.argoproj.io", rule: `images: {docker.io: reg.lan}`, object: `{spec: {template: {spec: {containers: [{image: redis}]}}}}`,
			patch: `[{op: replace, path: /spec/template/spec/containers/0/image, value: reg.lan/library/redis}]`,
		},
		"a container at any path of a custom resource is a container": {
			resource: "rayclusters.ray.io", rule: `each: "spec.groups[*].template.spec.containers",
				default: {env: [{name: PORT, value: 8080}], envFrom: [{configMapRef: {name: site}}], resources: {requests: {cpu: 50m}}, own: 1}`,
			object: `{spec: {groups: [{template: {spec: {containers: [{envFrom: [{prefix: DB_, secretRef: {name: db}}], resources: {limits: {cpu: 10m}}}]}}}]}}`,
			patch: `[{op: add, path: /spec/groups/0/template/spec/containers/0/envFrom/0, value: {configMapRef: {name: site}}},
				{op: add, path: /spec/groups/0/template/spec/containers/0/resources/requests, value: {cpu: 10m}},
				{op: add, path: /spec/groups/0/template/spec/containers/0/env, value: [{name: PORT, value: "8080"}]},
				{op: add, path: /spec/groups/0/template/spec/containers/0/own, value: 1}]`,
		},
		"unless the rule shows that it is something else": {
			resource: "stores.example.com", rule: `each: spec.containers, set: {resources: small}`, object: `{spec: {containers: [{}]}}`,
			patch: `[{op: add, path: /spec/containers/0/resources, value: small}]`,
		},
		"quantities can be added, and a literal may mix types": {
			rule: `each: containers, set: {resources: {limits: {memory: "${quantity('1Gi').add(quantity('128Mi'))}"}},
				env: "${object.metadata.labels.transformList(k, v, {'name': k.substring(1), 'value': v})}"}`,
			object: `{metadata: {labels: {xA: b}}, spec: {containers: [{}]}}`,
			patch: `[{op: add, path: /spec/containers/0/resources, value: {limits: {memory: 1152Mi}}},
				{op: add, path: /spec/containers/0/env, value: [{name: A, value: b}]}]`,
		},
		"a Service that a rule makes headless keeps its one IP family": {
			resource: "services", rule: `set: {spec: {clusterIP: None}}`, object: `{spec: {type: ClusterIP, ipFamilies: [IPv4]}}`,
			patch: `[{op: add, path: /spec/clusterIP, value: None}, {op: add, path: /spec/ipFamilyPolicy, value: SingleStack}]`,
		},
		"a GPU's request goes with its limit": {
			rule:   `each: containers, remove: [resources.limits]`,
			object: `{spec: {containers: [{resources: {limits: {cpu: "1", corp.example/gpu: "1"}, requests: {cpu: "1", corp.example/gpu: "1"}}}]}}`,
			patch:  `[{op: remove, path: /spec/containers/0/resources/limits}, {op: remove, path: /spec/containers/0/resources/requests/corp.example~1gpu}]`,
		},
		"two spellings of a mount's path become one mount": {
			rule:   `each: containers, set: {volumeMounts: [{name: a, mountPath: /a}]}`,
			object: `{spec: {volumes: [{name: a}], containers: [{volumeMounts: [{name: a, mountPath: /a}, {name: a, mountPath: /a/}]}]}}`,
			patch:  `[{op: remove, path: /spec/containers/0/volumeMounts/1}]`,
		},
		"a variable from a file needs its volume": {
			rule:   `each: containers, default: {env: [{name: A, valueFrom: {fileKeyRef: {volumeName: v, path: p, key: k}}}]}`,
			object: `{spec: {containers: [{env: [{name: B}]}]}}`,
		},
		"a variable in a template gives way to envFrom": {
			resource: "deployments", rule: `each: containers, default: {env: [{name: A, value: a}]}`,
			object: `{spec: {template: {spec: {containers: [{envFrom: [{secretRef: {name: s}}]}]}}}}`,
		},
		"a toleration with a value is not made one for every value": {
			rule: `each: spec.tolerations, default: {operator: Exists}`, object: `{spec: {tolerations: [{key: a, value: b}], containers: []}}`,
		},
		"a CronJob with no completions is not made Indexed": {
			resource: "cronjobs", rule: `default: {spec: {jobTemplate: {spec: {completionMode: Indexed}}}}`, object: `{spec: {jobTemplate: {spec: {suspend: true}}}}`,
		},
		"anyone else's ReplicaSet does not, whatever owner it names": {
			resource: "replicasets", rule: `images: {docker.io: reg.lan}`, user: "ann",
			object: `{metadata: {ownerReferences: [{kind: Deployment, controller: true}]}, spec: {template: {spec: {containers: [{image: redis}]}}}}`,
			patch:  `[{op: replace, path: /spec/template/spec/containers/0/image, value: reg.lan/library/redis}]`,
		},
		"a Deployment's ReplicaSet keeps its template": {
			resource: "replicasets", rule: `images: {docker.io: reg.lan}`, user: "system:serviceaccount:kube-system:deployment-controller",
			object: `{metadata: {ownerReferences: [{}]}, spec: {template: {spec: {containers: [{image: redis}]}}}}`,
		},
	} {
		t.Run(name, c.run)
	}
}

func TestImagesAreRewrittenByTheirLongestPrefix(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	const hub, rest = "docker.io: reg.lan:5000/hub", `, "*": reg.lan:5000/other`
	for _, c := range []struct{ mapping, image, want string }{
		{hub, "redis", "reg.lan:5000/hub/library/redis"},
		{hub, "docker.io/redis", "reg.lan:5000/hub/library/redis"},
		{hub, "index.docker.io/library/redis", "reg.lan:5000/hub/library/redis"},
		{hub, "acme/api:2" + digest, "reg.lan:5000/hub/acme/api:2" + digest},
		{hub + rest, "reg.lan:5000/hub/acme/api:2", "reg.lan:5000/hub/acme/api:2"},
		{hub, "docker.io.example.com/x", "docker.io.example.com/x"},
		{hub, "localhost/x", "localhost/x"},
		{hub, "host:5000/x", "host:5000/x"},
		{hub + rest, "host:5000/x", "reg.lan:5000/other/host-5000/x"},
		{hub + rest, "[::1]:5000/x:1", "reg.lan:5000/other/1-5000/x:1"},
		{hub + rest, "reg.lan:5000/hubris/x", "reg.lan:5000/hubris/x"},
		{`"*": ghcr.io/acme`, "ghcr.io/else/x", "ghcr.io/acme/ghcr.io/else/x"},
		{hub + ", docker.io/acme: acme.lan", "acme/api", "acme.lan/api"},
		{hub + ", docker.io/acme: acme.lan", "acmeish/api", "reg.lan:5000/hub/acmeish/api"},
		{"docker.io/library/redis: reg.lan/cache", "redis:7", "reg.lan/cache:7"},
		{"quay.io: quay.io" + rest, "quay.io/x", "quay.io/x"},
	} {
		pod := func(image string) string { return fmt.Sprintf(`{"spec":{"containers":[{"image":%q}]}}`, image) }
		request := review(t, admit.Submission{Resource: resource.Pods, Object: pod(c.image)})
		decision, err := mutate(t, load(t, "pods", "- {name: r, images: {"+c.mapping+"}}"), request, shop)
		if got := apply(t, pod(c.image), decision.Patch); err != nil || !equalJSON(got, pod(c.want)) {
			t.Errorf("with %s, %s gave %s, %v; want %s", c.mapping, c.image, got, err, c.want)
		}
	}
}

func TestImageGivesTheNormalisedParts(t *testing.T) {
	p := load(t, "pods", `- name: r
  require: >-
    image('redis') == {'registry': 'docker.io', 'repository': 'library/redis', 'tag': '', 'digest': ''} &&
    image('host:5000/x').tag == '' && image('host:5000/x:1').registry == 'host:5000' && image('<image>').registry == ''`)
	if decision, err := validate(t, p, review(t, admit.Submission{Resource: resource.Pods, Object: "{}"}), shop); err != nil || decision.Denial != "" {
		t.Errorf("got %+v, %v", decision, err)
	}
}

func TestOnlyNewViolationsCountOnUpdate(t *testing.T) {
	p := load(t, "deployments", `
- {name: team, require: "has(object.metadata.labels.team)"}
- {name: pinned, each: containers, require: "container.image != 'latest'", message: "${container.name} floats"}
- {name: grows, require: "oldObject == null || object.spec.replicas >= oldObject.spec.replicas", message: "${object.nope}"}`)
	deployment := func(labels string, replicas int, containers string) string {
		return toJSON(t, fmt.Sprintf("{metadata: {labels: {%s}}, spec: {replicas: %d, template: {spec: {containers: [%s]}}}}", labels, replicas, containers))
	}
	const bad, good = "{name: a, image: latest}", "{name: a, image: v1}"
	for name, c := range map[string]struct{ old, now, denial string }{
		"all violations come in one message": {"", deployment("", 1, bad+", {name: b, image: latest}"),
			`policy "p", rule "team": this must hold: has(object.metadata.labels.team); rule "pinned": a floats; rule "pinned": b floats`},
		"old ones pass":           {deployment("", 1, bad), deployment("other: x", 2, bad), ""},
		"unless the item changes": {deployment("", 1, bad), deployment("", 1, "{name: a, image: latest, tty: true}"), `policy "p", rule "pinned": a floats`},
		"new ones do not":         {deployment("team: x", 1, good), deployment("", 1, good), `policy "p", rule "team": this must hold: has(object.metadata.labels.team)`},
		"a rule about the update always counts, even if its message fails": {deployment("", 2, good), deployment("", 1, good),
			`policy "p", rule "grows": this must hold: oldObject == null || object.spec.replicas >= oldObject.spec.replicas`},
	} {
		decision, err := validate(t, p, review(t, admit.Submission{Resource: p.Resources()[0], Object: c.now, OldObject: c.old}), shop)
		if err != nil || decision.Denial != c.denial {
			t.Errorf("%s: got %q, %v", name, decision.Denial, err)
		}
	}
}

func TestADeleteIsJudgedByTheOldObject(t *testing.T) {
	policies, err := engine.Load("p.yaml", []byte(header+`match: [{resources: [namespaces], operations: [DELETE]}]
rules: [{name: keep, require: "!has(oldObject.metadata.labels.keep) && object == null"}]`))
	if err != nil {
		t.Fatal(err)
	}
	kept := `{"metadata":{"labels":{"keep":""}}}`
	request := review(t, admit.Submission{Resource: resource.Namespaces, OldObject: kept})
	decision, _ := validate(t, policies[0], request, shop)
	expectText(t, decision.Denial, `rule "keep"`)
}

func TestAFailingExpressionIsAFaultExceptOnTheWayOut(t *testing.T) {
	p := load(t, "pods", `
- {name: broken, set: {metadata: {labels: {a: "${object.nope}"}}}}
- {name: fine, set: {metadata: {labels: {b: c}}}}`)
	_, err := mutate(t, p, review(t, admit.Submission{Resource: resource.Pods, Object: "{}"}), shop)
	expectText(t, fmt.Sprint(err), `policy "p", rule "broken": metadata.labels.a: no such key: nope`)

	dying := `{"metadata":{"deletionTimestamp":"2030-01-01T00:00:00Z"}}`
	update := admit.Submission{Resource: resource.Pods, Object: dying, OldObject: strings.Replace(dying, `Z"`, `Z","finalizers":["a/b"]`, 1)}
	if decision, err := mutate(t, p, review(t, update), shop); err != nil || decision.Patch != nil {
		t.Errorf("an object that is being deleted got %+v, %v", decision, err)
	}
	decision, err := validate(t, load(t, "pods", "- {name: broken, require: object.nope}"), review(t, update), shop)
	if err != nil || decision.Denial != "" {
		t.Fatalf("got %+v, %v", decision, err)
	}
	expectText(t, fmt.Sprint(decision.Warnings), `rule "broken": skipped`)
}

func TestARunawayExpressionMeetsItsCostLimit(t *testing.T) {
	p := load(t, "pods", `- {name: r, require: "object.l.all(a, object.l.all(b, object.l.all(c, true)))"}`)
	_, err := validate(t, p, review(t, admit.Submission{Resource: resource.Pods, Object: `{"l":[` + strings.Repeat("1,", 300) + `1]}`}), shop)
	expectText(t, fmt.Sprint(err), "cost limit exceeded")
}

func TestAFailedReadForTheStoredObjectIsAFaultAndNoDenial(t *testing.T) {
	const object = `{"metadata":{"name":"p"}}`
	p := load(t, "pods", `- {name: r, require: "lookup('cm', 'shop', request.operation == 'UPDATE' ? object.metadata.name : 'unreadable').hasValue()"}
lookups: [cm]`)
	_, err := validate(t, p, review(t, admit.Submission{Resource: resource.Pods, Object: object, OldObject: object}), shop)
	expectText(t, fmt.Sprint(err), "on the stored object", "etcd is unwell")
}
