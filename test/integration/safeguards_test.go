package integration

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/rig"
)

// as returns the bench for another user, who may do anything.
func (b *bench) as(user string, groups ...string) *bench {
	config := rest.CopyConfig(b.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: append(groups, "system:masters")}
	site := *b.Install
	site.Cluster = rig.Connect(b.t, b.Binary, config, b.Kubeconfig)
	return &bench{Install: &site, t: b.t, name: b.name}
}

func (b *bench) asController(name string) *bench {
	return b.as("system:serviceaccount:kube-system:" + name + "-controller")
}

// runOnOneReplica gives each case a namespace of its own.
func runOnOneReplica(t *testing.T, cases map[string]func(*testing.T, *bench)) {
	in := install(t)
	in.Up(1)
	for name, run := range cases {
		t.Run(name, func(t *testing.T) { run(t, newBench(t, in)) })
	}
}

func TestRulesMindWhatIsStored(t *testing.T) {
	runOnOneReplica(t, map[string]func(*testing.T, *bench){
		"an object that is being deleted is spared only its release":   dyingObjectIsHeldToTheRules,
		"a Pod stays in its controller's selector":                     podStaysSelected,
		"whatever the kind of its controller":                          podOfAnyWorkloadStaysSelected,
		"a rule may demand a finalizer until the deletion":             finalizerStaysUntilDeletion,
		"no rule gives a finalizer to an object that is being deleted": dyingObjectGetsNoFinalizer,
		"also under lineage":                                           podStaysSelectedUnderLineage,
		"an old violation cannot get worse":                            oldViolationCannotGetWorse,
		"a label starts no rollout":                                    labelStartsNoRollout,
		"a label gets what it brings about":                            labelGetsWhatItBringsAbout,
	})
}

func dyingObjectIsHeldToTheRules(t *testing.T, b *bench) {
	b.enforce("services", `rules:
- {name: no-external-ips, remove: [spec.externalIPs]}
- {name: inside, require: "object.spec.type == 'ClusterIP' || object.metadata.labels.exposed == request.namespace"}`)
	service := b.create("apiVersion: v1, kind: Service, metadata: {finalizers: [corp.example/a, corp.example/b]}, spec: {ports: [{port: 1}]}")
	rig.Must(t, b.Objects.Delete(t.Context(), service))
	expectError(t, b.patch(service, "spec: {type: NodePort}"), `rule "inside"`)
	expectError(t, b.patch(service, "metadata: {finalizers: [corp.example/a]}, spec: {type: NodePort}"), `rule "inside"`)
	rig.Must(t, b.patch(service, "spec: {externalIPs: [192.0.2.1]}"))
	b.expect(service, "spec: {externalIPs: null}")

	b.enforce("services", `rules: [{name: a, set: {metadata: {labels: {a: "${object.metadata.labels.absent}"}}}}, {name: b, require: "false"}]`)
	rig.Must(t, b.patch(service, "metadata: {finalizers: null}"))
}

// selectingTeam returns a Deployment or ReplicaSet that finds its Pods by the label team.
func selectingTeam(kind, team string) string {
	return strings.ReplaceAll(workload(kind, ""), "{a: b}", "{team: "+team+"}")
}

func podStaysSelected(t *testing.T, b *bench) {
	b.labelNamespace("team: blue")
	red := "metadata: {labels: {team: red}, " + ownedBy(b.create(selectingTeam("ReplicaSet", "red"))) + "}"
	older := b.create(red)
	b.enforce("pods", `rules: [{name: copy, set: {metadata: {labels: {team: "${namespaceObject.metadata.labels.team}"}}}}]`)
	const refusal = `rule "copy": its ReplicaSet selects by the label team`

	_, err := b.asController("replicaset").try(red)
	expectError(t, err, refusal)
	b.create(selectingTeam("Deployment", "red"))
	b.expectWarning("its Pods would be refused", refusal)
	rig.Must(t, b.patch(older, "metadata: {labels: {more: labels}}"))
	b.expect(older, "metadata: {labels: {team: red}}")

	b.create(selectingTeam("Deployment", "blue"))
	rig.Must(t, rig.Expect(b.warnings == nil, "a workload that agrees with the rule got %q", b.warnings))
	otherwise := b.create("metadata: {labels: {a: b, team: red}, " + ownedBy(b.create(workload("ReplicaSet", ""))) + "}")
	b.expect(otherwise, "metadata: {labels: {team: blue}}")
}

func podOfAnyWorkloadStaysSelected(t *testing.T, b *bench) {
	b.enforce("pods, replicasets", `rules: [{name: drop, remove: [metadata.labels.a, metadata.labels.batch.kubernetes.io/controller-uid]}]`)
	const template = "template: {metadata: {labels: {a: b}}, spec: {restartPolicy: %s, containers: [{name: a, image: i}]}}"
	for kind, text := range map[string]string{
		"StatefulSet":           workload("StatefulSet", ""),
		"DaemonSet":             workload("DaemonSet", ""),
		"ReplicationController": "apiVersion: v1, kind: ReplicationController, spec: {" + fmt.Sprintf(template, "Always") + "}",
		"Job":                   "apiVersion: batch/v1, kind: Job, spec: {" + fmt.Sprintf(template, "Never") + "}",
	} {
		owner := b.create(text)
		refusal := `rule "drop": its ` + kind + " selects by the label"
		b.expectWarning("its Pods would be refused", refusal)
		_, err := b.try(fmt.Sprintf("metadata: {labels: {a: b, batch.kubernetes.io/controller-uid: %q}, %s}", owner.GetUID(), ownedBy(owner)))
		expectError(t, err, refusal)
	}
	_, err := b.asController("deployment").try(workload("ReplicaSet", "labels: {a: b}, "+ownedBy(b.create(workload("Deployment", "")))))
	expectError(t, err, `rule "drop": its Deployment selects by the label a`)

	b.enforce("pods", `rules: [{name: add, default: {metadata: {labels: {canary: "no"}}}}]`)
	set := b.create(strings.Replace(workload("ReplicaSet", ""), "selector: {", "selector: {matchExpressions: [{key: canary, operator: DoesNotExist}], ", 1))
	b.expectWarning("its Pods would be refused", "selects by the label canary")
	_, err = b.try("metadata: {labels: {a: b}, " + ownedBy(set) + "}")
	expectError(t, err, `rule "add": its ReplicaSet selects by the label canary`)
}

func finalizerStaysUntilDeletion(t *testing.T, b *bench) {
	b.enforce("services", `rules: [{name: held, require: "'corp.example/backup' in object.metadata.?finalizers.orValue([])"}]`)
	service := b.create("apiVersion: v1, kind: Service, metadata: {finalizers: [corp.example/backup]}, spec: {ports: [{port: 1}]}")
	expectError(t, b.patch(service, "metadata: {finalizers: null}"), `rule "held"`)
	expectError(t, b.patchPart(service, "status", `{"metadata":{"finalizers":null}}`), `rule "held"`)
	rig.Must(t, b.Objects.Delete(t.Context(), service))
	rig.Must(t, b.patch(service, "metadata: {finalizers: null}"))
}

func dyingObjectGetsNoFinalizer(t *testing.T, b *bench) {
	const held = "apiVersion: v1, kind: ConfigMap, metadata: {finalizers: [corp.example/own]}"
	older := b.create(held)
	b.enforce("configmaps", "rules: [{name: hold, append: {metadata: {finalizers: [corp.example/backup]}}}]")
	newer := b.create(held)
	b.expect(newer, "metadata: {finalizers: [corp.example/own, corp.example/backup]}")
	for _, object := range []*unstructured.Unstructured{older, newer} {
		rig.Must(t, b.Objects.Delete(t.Context(), object))
		rig.Must(t, b.patch(object, "metadata: {finalizers: [corp.example/own], annotations: {backup: done}}"))
		b.expect(object, "metadata: {finalizers: [corp.example/own]}")
		rig.Must(t, b.patch(object, "metadata: {finalizers: null, annotations: {own: done}}"))
		expectError(t, b.Objects.Get(t.Context(), client.ObjectKeyFromObject(object), object), "not found")
	}
}

func podStaysSelectedUnderLineage(t *testing.T, b *bench) {
	b.enforce("pods", `rules: [{name: owner, lineage: {labels: {team: "${owner.metadata.name}"}}}]`)
	_, err := b.try("metadata: {labels: {team: red}, " + ownedBy(b.create(selectingTeam("ReplicaSet", "red"))) + "}")
	expectError(t, err, `rule "owner": its ReplicaSet selects by the label team`)
}

func oldViolationCannotGetWorse(t *testing.T, b *bench) {
	older := b.create(workload("Deployment", "labels: {tier: gold}"))
	rig.Must(t, b.patch(older, "spec: {replicas: 6}"))
	b.enforce("deployments", `rules:
- {name: at-most-five, require: "object.spec.replicas <= 5"}
- {name: tier, require: "object.metadata.?labels.?tier.orValue('') in ['test', 'production']"}`)
	expectError(t, b.patch(older, "spec: {replicas: 500}"), `rule "at-most-five"`)
	expectError(t, b.scale(older, 500), `rule "at-most-five"`)
	expectError(t, b.patch(older, "metadata: {labels: {tier: platinum}}"), `rule "tier"`)
	rig.Must(t, b.patch(older, "metadata: {labels: {another: label}}, spec: {paused: true}"))
	rig.Must(t, b.scale(older, 5))
}

func labelStartsNoRollout(t *testing.T, b *bench) {
	plain, mounting := b.create(workload("Deployment", "")), b.create(workload("Deployment", ""))
	rig.Must(t, b.patch(mounting, `spec: {template: {spec: {volumes: [{name: host, hostPath: {path: /}}],
		containers: [{name: a, image: i, volumeMounts: [{name: host, mountPath: /host}]}]}}}`))
	b.enforce("deployments", `rules:
- {name: mark, set: {metadata: {labels: {seen: "yes"}}}}
- {name: no-host-paths, each: spec.template.spec.volumes, when: "has(item.hostPath)", remove: [.]}
- {name: zone, each: containers, default: {env: [{name: TZ, value: UTC}]}}`)
	for _, older := range []*unstructured.Unstructured{plain, mounting} {
		generation := older.GetGeneration()
		rig.Must(t, b.patch(older, "metadata: {labels: {a: label}}"))
		b.expect(older, fmt.Sprintf(`metadata: {generation: %d, labels: {seen: "yes"}}`, generation))
	}
	rig.Must(t, b.patch(plain, "spec: {template: {metadata: {annotations: {restarted: now}}}}"))
	b.expect(plain, "spec: {template: {spec: {containers: [{env: [{name: TZ}]}]}}}")
}

func labelGetsWhatItBringsAbout(t *testing.T, b *bench) {
	older := b.create(workload("Deployment", ""))
	b.enforceSet(
		`match: [{resources: [deployments]}], rules: [{name: zone, each: containers, default: {env: [{name: TZ, value: UTC}]}},
			{name: debug, when: "'debug' in object.metadata.?labels.orValue({})", each: containers, set: {env: [{name: DEBUG, value: "1"}]}}]`,
		`match: [{resources: [deployments], objectSelector: {matchLabels: {mesh: "on"}}}],
			rules: [{name: proxy, sidecar: {container: {name: proxy, image: "proxy:1"}}}]`)
	rig.Must(t, b.patch(older, `metadata: {labels: {debug: "on"}}`))
	b.expect(older, "spec: {template: {spec: {containers: [{env: [{name: DEBUG}]}]}}}")
	rig.Must(t, b.patch(older, `metadata: {labels: {mesh: "on"}}`))
	b.expect(older, "spec: {template: {spec: {initContainers: [{name: proxy}], containers: [{env: [{name: DEBUG}]}]}}}")
}

func TestRulesMindWhatTheUserAndTheServerWrote(t *testing.T) {
	runOnOneReplica(t, map[string]func(*testing.T, *bench){
		"a container with a sidecar's name is the sidecar":      sidecarCannotBeStoodIn,
		"so is one in a workload":                               sidecarOfAWorkloadCannotBeStoodIn,
		"appending spares the image's command in any container": appendingKeepsTheImagesCommand,
		"hostProcess is for all containers or none":             hostProcessIsForAllOrNone,
		"a variable from envFrom is not lost":                   envFromWins,
		"a Pod follows its new service account":                 podFollowsItsAccount,
		"only a Deployment's own ReplicaSet is spared":          onlyTheControllerIsSpared,
	})
}

func sidecarCannotBeStoodIn(t *testing.T, b *bench) {
	b.enforce("pods", `rules: [{name: agent, first: true, sidecar: {container: {name: agent, image: "acme/agent:2", args: [--watch]}}}]`)
	with := func(container string) string {
		return `spec: {initContainers: [{name: migrate, image: i}], containers: [{name: app, image: i}, {name: agent, ` + container + `}]}`
	}
	_, err := b.try(with("image: pause"))
	expectError(t, err, `rule "agent": the sidecar needs the container name "agent"`)
	for _, image := range []string{"acme/agent:1", "mirror.example/hub/acme/agent:2"} {
		b.expect(b.create(with(`image: "`+image+`", command: [sleep], args: [infinity], env: [{name: OWN}]`)), `spec: {containers: [{name: app}],
			initContainers: [{name: agent, image: "acme/agent:2", command: null, args: [--watch], restartPolicy: Always, env: [{name: OWN}]}, {name: migrate}]}`)
	}
}

func sidecarOfAWorkloadCannotBeStoodIn(t *testing.T, b *bench) {
	b.enforce("deployments", `rules: [{name: agent, sidecar: {container: {name: agent, image: "acme/agent:2"}}}]`)
	deployment := b.create(workload("Deployment", ""))
	edit := func(fields string) error {
		return b.patch(deployment, "spec: {template: {spec: {initContainers: [{name: agent, "+fields+"}]}}}")
	}
	expectError(t, edit("image: pause"), `the sidecar needs the container name "agent"`)
	rig.Must(t, edit(`image: "acme/agent:1", command: ["true"]`))
	b.expect(deployment, `spec: {template: {spec: {initContainers: [{image: "acme/agent:2", command: null, restartPolicy: Always}]}}}`)
}

func appendingKeepsTheImagesCommand(t *testing.T, b *bench) {
	b.enforce("pods, deployments", `rules:
- {name: all, each: containers, append: {args: [--trace]}}
- {name: debug, each: spec.ephemeralContainers, append: {args: [--debug]}}
- {name: home, each: spec.ephemeralContainers, set: {workingDir: /home}}
- {name: named, append: {spec: {initContainers: [{name: setup, args: [--quick]}]}}}`)
	pod := b.create("spec: {initContainers: [{name: setup, image: i}, {name: other, image: i, args: [run]}]}")
	rig.Must(t, b.debug(pod, "d"))
	b.expect(pod, "spec: {initContainers: [{args: null}, {args: [run, --trace]}], ephemeralContainers: [{args: null, workingDir: /home}]}")
	b.expect(b.create(workload("Deployment", "")), "spec: {template: {spec: {containers: [{args: null}]}}}")
	b.expectWarning("they would replace the image's CMD")
}

func envFromWins(_ *testing.T, b *bench) {
	b.enforce("pods, deployments", `rules:
- {name: zone, each: containers, default: {env: [{name: TZ, value: UTC}]}}
- {name: agent, each: containers, append: {env: [{name: OPTS, value: -javaagent}]}}`)
	const source = "envFrom: [{configMapRef: {name: own}}, {prefix: DB_, secretRef: {name: db}}]"
	from := func(name string) string {
		return fmt.Sprintf("{name: %s, valueFrom: {configMapKeyRef: {name: own, key: %[1]s, optional: true}}}", name)
	}
	pod := b.create(app(source))
	want := `spec: {containers: [{env: [{name: TZ, value: UTC}, ` + from("TZ") + `, {name: OPTS, value: null}, ` + from("OPTS") +
		`, {name: OPTS, value: "$(OPTS) -javaagent"}]}]}`
	b.expect(pod, want)
	rig.Must(b.t, b.patch(pod, "metadata: {labels: {a: b}}"))
	b.expect(pod, want)

	rig.Must(b.t, b.patchPart(pod, "ephemeralcontainers", `{"spec":{"ephemeralContainers":[{"name":"d","image":"i","envFrom":[{"configMapRef":{"name":"own"}}]}]}}`))
	rig.Must(b.t, b.Objects.Get(b.t.Context(), client.ObjectKeyFromObject(pod), pod))
	b.expect(pod, strings.Replace(want, "containers", "ephemeralContainers", 1))
	b.expect(b.create(app("env: [{name: OPTS, valueFrom: {secretKeyRef: {name: own, key: k}}}]")),
		`spec: {containers: [{env: [{name: OPTS, valueFrom: {}}, {name: OPTS, value: "$(OPTS) -javaagent"}, {name: TZ}]}]}`)

	deployment := b.create(strings.Replace(workload("Deployment", ""), "image: i", "image: i, "+source, 1))
	b.expect(deployment, "spec: {template: {spec: {containers: [{env: null}]}}}")
	b.expectWarning(`variable "TZ": it would hide one from envFrom`)
}

func podFollowsItsAccount(t *testing.T, b *bench) {
	const account = "apiVersion: v1, kind: ServiceAccount, "
	b.create(account + "metadata: {name: former}, imagePullSecrets: [{name: former-pull}]")
	b.create(account + "metadata: {name: next}, imagePullSecrets: [{name: next-pull}], automountServiceAccountToken: false")
	b.enforce("pods", `rules: [{name: account, set: {spec: {serviceAccountName: "${object.metadata.labels.account}"}}}]`)
	for _, more := range []string{"", "imagePullSecrets: [{name: own}]", "imagePullSecrets: [{name: former-pull}]", "automountServiceAccountToken: true"} {
		spec := func(named, given string) *jsontree.Node {
			pod := b.create("metadata: {labels: {account: " + given + "}}, spec: {serviceAccountName: " + named + ", " + more + "}")
			text := strings.TrimSpace(string(rig.Try(pod.MarshalJSON()).Must(t)))
			return jsontree.Literal(regexp.MustCompile(`kube-api-access-\w+`).ReplaceAllString(text, "token")).Get("spec")
		}
		for _, change := range [][2]string{{"former", "next"}, {"next", "former"}, {"former", "default"}, {"default", "next"}} {
			if got, want := spec(change[0], change[1]), spec(change[1], change[1]); !jsontree.Equal(got, want) {
				t.Errorf("the rule's change %s gave\n%s\nand naming the account gives\n%s", change, got.JSON(), want.JSON())
			}
		}
	}
}

func onlyTheControllerIsSpared(_ *testing.T, b *bench) {
	b.enforce("replicasets", "rules: [{name: mirror, images: {docker.io: reg.lan}}]")
	withImage := func(image string) string { return "spec: {template: {spec: {containers: [{image: " + image + "}]}}}" }
	deployment := b.create(workload("Deployment", ""))
	for _, owner := range []*unstructured.Unstructured{b.create("apiVersion: v1, kind: ConfigMap"), deployment} {
		b.expect(b.create(workload("ReplicaSet", ownedBy(owner))), withImage("reg.lan/library/i"))
	}
	namesake := b.as("system:serviceaccount:" + b.name + ":deployment-controller")
	b.expect(namesake.create(workload("ReplicaSet", ownedBy(deployment))), withImage("reg.lan/library/i"))
	b.expect(b.asController("deployment").create(workload("ReplicaSet", ownedBy(deployment))), withImage("i"))
}

func TestAnOrdinaryPolicyMakesNoAPIRequest(t *testing.T) {
	b := newBench(t, install(t))
	replica := b.Up(1)[0]
	b.enforce("pods, deployments", `rules:
- {name: label, set: {metadata: {labels: {tenant: "${namespaceObject.metadata.labels.tenant}"}}}}
- {name: side, sidecar: {container: {name: agent, image: i}}}
- {name: env, each: containers, default: {env: [{name: TZ, value: UTC}]}}
- {name: mirror, images: {docker.io: reg.lan}}
- {name: judge, require: "'tenant' in object.metadata.labels"}`)
	b.AwaitConverged()
	// A replica may still be reading what it has just written, but a read for a write would show in every round.
	rig.Await(t, "a round of writes with no request", func() error {
		requests := replica.API.Requests.Load()
		deployment := b.create(workload("Deployment", ""))
		pod := b.create("metadata: {labels: {a: b}, " + ownedBy(b.create(workload("ReplicaSet", ownedBy(deployment)))) + "}, " +
			app("envFrom: [{secretRef: {name: own}}]"))
		b.expect(pod, "metadata: {labels: {tenant: acme}}, spec: {initContainers: [{image: reg.lan/library/i}]}")
		rig.Must(t, cmp.Or(b.patch(pod, "metadata: {labels: {more: labels}}"), b.debug(pod, "d"), b.scale(deployment, 2),
			b.patchPart(pod, "status", `{"status":{"message":"running"}}`), b.patch(deployment, "metadata: {labels: {more: labels}}")))
		more := replica.API.Requests.Load() - requests
		return rig.Expect(more == 0, "it made %d", more)
	})
}

func hostProcessIsForAllOrNone(t *testing.T, b *bench) {
	const hostProcess = "securityContext: {windowsOptions: {hostProcess: %t}}"
	older := b.create("spec: {hostNetwork: true}")
	b.enforce("pods", fmt.Sprintf("rules: [{name: r, each: containers, default: {"+hostProcess+"}}]", true))
	b.expect(b.create("spec: {hostNetwork: true}"), fmt.Sprintf("spec: {containers: [{"+hostProcess+"}]}", true))
	rig.Must(t, b.debug(older, "d"))
	b.expect(older, "spec: {ephemeralContainers: [{securityContext: null}]}")
	b.enforce("pods", fmt.Sprintf("rules: [{name: r, each: containers, default: {"+hostProcess+"}}]", false))
	b.expect(b.create(fmt.Sprintf("spec: {hostNetwork: true, "+hostProcess+"}", true)), "spec: {containers: [{securityContext: null}]}")
}
