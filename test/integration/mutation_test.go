package integration

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"graft.sh/graft/internal/rig"
)

const sidecarRule = `
- name: agent
  sidecar:
    container: {name: agent, image: "agent:1", volumeMounts: [{name: spool, mountPath: /spool}]}
    volumes: [{name: spool, secret: {secretName: s}}]`

// app returns a Pod's spec whose one container has some fields.
func app(fields string) string {
	return `spec: {containers: [{name: app, image: "app:1", ` + fields + `}]}`
}

// A podCase is a Pod to create, and what must come of it.
type podCase struct{ pod, controller, want, warning, refusal string }

func TestRulesFitThePodAtHand(t *testing.T) {
	rig.Long(t)
	in := install(t)
	in.Up(1)
	in.MustApply(t, `{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 1000, preemptionPolicy: Never}`)
	const windows, windowsNode = `os: {name: windows}`, `nodeSelector: {kubernetes.io/os: windows}`
	const linuxOnly = `initContainers: null, securityContext: {fsGroup: null, runAsNonRoot: true}, containers: [{securityContext: null}]`
	const nodePin, spread = `matchFields: [{key: metadata.name, operator: In, values: [node]}]`, `maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway`
	affinity := func(term string) string {
		return `{nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [` + term + `]}}}`
	}
	imageID := "sha256:" + strings.Repeat("a", 64)
	const fromField = `valueFrom: {fieldRef: {fieldPath: metadata.name}}`
	for name, c := range map[string]struct {
		rules string
		pods  []podCase
	}{
		"what the server derived goes with its source": {`
- {name: a, remove: [spec.priorityClassName, spec.serviceAccountName]}
- {name: b, default: {spec: {automountServiceAccountToken: false}}}
- {name: c, each: containers, set: {resources: {limits: {cpu: 100m}}}}`, []podCase{{
			pod:  `spec: {priorityClassName: urgent, serviceAccountName: default, containers: [{name: a, image: i, resources: {limits: {cpu: 1}}}]}`,
			want: `spec: {priorityClassName: null, priority: 0, serviceAccountName: default, containers: [{resources: {requests: {cpu: 100m}}}]}`,
		}}},
		"a DaemonSet's Pod stays tied to its node": {`
- {name: a, set: {spec: {affinity: ` + affinity(`{matchExpressions: [{key: pool, operator: Exists}]}`) + `}}}`, []podCase{{
			pod:        `metadata: {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: d, uid: u, controller: true}]}, spec: {affinity: ` + affinity(`{`+nodePin+`}`) + `}`,
			controller: "daemon-set",
			want:       `spec: {affinity: ` + affinity(`{matchExpressions: [{key: pool}], `+nodePin+`}`) + `}`,
		}}},
		"appended arguments never replace the image's": {`
- {name: a, each: containers, append: {args: [--trace]}}`, []podCase{
			{want: `spec: {containers: [{args: null}]}`, warning: "they would replace the image's CMD"},
			{pod: app(`command: [run]`), want: `spec: {containers: [{args: [--trace]}]}`},
			{pod: app(`args: [serve]`), want: `spec: {containers: [{args: [serve, --trace]}]}`},
		}},
		"a request rises with its limit only where it must": {`
- {name: a, each: containers, set: {resources: {limits: {cpu: 2, kubernetes.io/batch-cpu: 2, corp.example/gpu: 2}}}}`, []podCase{{
			pod:  app(`resources: {limits: {cpu: 1, kubernetes.io/batch-cpu: 1, corp.example/gpu: 1}}`),
			want: `spec: {containers: [{resources: {requests: {cpu: "1", kubernetes.io/batch-cpu: "1", corp.example/gpu: "2"}}}]}`,
		}}},
		"a registry or a path keeps what is under it": {`
- {name: a, images: {"*": m.example/other}, keep: [ghcr.io, quay.io/team]}`, []podCase{{
			pod:  `spec: {containers: [{name: a, image: "ghcr.io/acme/app:1"}, {name: b, image: quay.io/team/tool}, {name: c, image: quay.io/teamster/tool}]}`,
			want: `spec: {containers: [{image: "ghcr.io/acme/app:1"}, {image: quay.io/team/tool}, {image: m.example/other/quay.io/teamster/tool}]}`,
		}}},
		"a default that would get the Pod refused is left out": {`
- {name: a, each: containers, default: {resizePolicy: [{resourceName: cpu, restartPolicy: RestartContainer}], lifecycle: {preStop: {sleep: {seconds: 9}}}}}
- {name: b, default: {spec: {topologySpreadConstraints: [{` + spread + `, labelSelector: {matchLabels: {app: a}}, matchLabelKeys: [rev]}]}}}`, []podCase{
			{want: `spec: {containers: [{resizePolicy: [{}], lifecycle: {preStop: {}}}]}`},
			{pod: `spec: {restartPolicy: Never}`, want: `spec: {containers: [{resizePolicy: null}]}`, warning: "never restarted"},
			{pod: `spec: {terminationGracePeriodSeconds: 5}`, want: `spec: {containers: [{lifecycle: null}]}`, warning: "sleeps longer"},
			{pod: `metadata: {labels: {rev: a}}, spec: {topologySpreadConstraints: [{` + spread + `, labelSelector: {matchLabels: {rev: a}}}]}`,
				want: `spec: {topologySpreadConstraints: [{matchLabelKeys: null, labelSelector: {matchLabels: {app: null}}}]}`, warning: "left out matchLabelKeys"},
		}},
		"a sidecar says what it costs the Pod": {`
- {name: a, sidecar: {container: {name: agent, image: i, resources: {requests: {cpu: 10m}}}}}`, []podCase{
			{pod: `spec: {resources: {limits: {cpu: 1}}, containers: [{name: a, image: i, resources: {requests: {cpu: 100m}}}]}`,
				want: `spec: {initContainers: [{name: agent, resources: {requests: null}}]}`, warning: "have no room"},
			{pod: app(`resources: {limits: {cpu: 1, memory: 1Gi}}`), want: `status: {qosClass: Burstable}`, warning: "Guaranteed"},
		}},
		"an image that is only on the node keeps its name": {`
- {name: a, images: {docker.io: reg.lan}}`, []podCase{
			{pod: app(`imagePullPolicy: Never`), want: `spec: {containers: [{image: "app:1"}]}`, warning: "never pulled"},
			{pod: `spec: {containers: [{name: a, image: "` + imageID + `"}]}`, want: `spec: {containers: [{image: "` + imageID + `"}]}`, warning: "ID of an image"},
		}},
		"a default hides nothing of the user's": {`
- {name: a, default: {spec: {volumes: [{name: ca, configMap: {name: ca}}]}}}
- {name: b, each: containers, default: {volumeMounts: [{name: ca, mountPath: /ca}], envFrom: [{configMapRef: {name: site}}]}}`, []podCase{
			{pod: `spec: {volumes: [{name: mine, emptyDir: {}}], containers: [{name: a, image: i, volumeMounts: [{name: mine, mountPath: /ca/}]}]}`,
				want: `spec: {containers: [{volumeMounts: [{name: mine}]}]}`, warning: "another volume is mounted there"},
			{pod: `spec: {volumes: [{name: ca, emptyDir: {}}]}`, want: `spec: {volumes: [{configMap: null}]}`, warning: `left out volume "ca"`},
			{pod: app(`envFrom: [{secretRef: {name: own}}]`), want: `spec: {containers: [{envFrom: [{configMapRef: {name: site}}, {secretRef: {name: own}}]}]}`},
		}},
		"parents are made and siblings kept": {`
- {name: a, set: {metadata: {labels: {corp.io/team: a}}, spec: {volumes: [{name: v, emptyDir: {}}]}}}
- {name: b, each: containers, default: {env: [{name: A, value: 8080}], resources: {requests: {cpu: 1}}}}`, []podCase{
			{want: `metadata: {labels: {corp.io/team: a}}, spec: {volumes: [{name: v}], containers: [{env: [{name: A, value: "8080"}], resources: {requests: {cpu: "1"}}}]}`},
			{pod: `metadata: {labels: {x: z}}, ` + app(`env: [{name: B}], resources: {requests: {memory: 1Mi}}`),
				want: `metadata: {labels: {x: z, corp.io/team: a}}, spec: {containers: [{env: [{name: B}, {name: A}], resources: {requests: {cpu: "1", memory: 1Mi}}}]}`},
		}},
		"init containers keep their order": {`
- {name: a, each: containers, when: "container.name == 'migrate'", set: {workingDir: /m}}`, []podCase{{
			pod:  `spec: {initContainers: [{name: fetch, image: i}, {name: migrate, image: i}, {name: warm, image: i}]}`,
			want: `spec: {initContainers: [{name: fetch, workingDir: null}, {name: migrate, workingDir: /m}, {name: warm}]}`,
		}}},
		"a sidecar is added once, by content": {sidecarRule, []podCase{
			{want: `spec: {initContainers: [{name: agent, restartPolicy: Always}], volumes: [{name: spool}]}`},
			{pod: `spec: {initContainers: [{name: agent, image: "agent:0"}]}`, want: `spec: {initContainers: [{image: "agent:1", restartPolicy: Always}]}`},
			{pod: `spec: {containers: [{name: agent, image: "agent:0"}]}`, want: `spec: {initContainers: null, containers: [{image: "agent:1"}]}`},
			{pod: `spec: {initContainers: [{name: agent, image: other}]}`, refusal: `rule "agent": the sidecar needs the container name "agent"`},
			{pod: `spec: {volumes: [{name: spool, secret: {secretName: s}}]}`, want: `spec: {initContainers: [{name: agent}], volumes: [{name: spool}]}`},
			{pod: `spec: {volumes: [{name: spool, secret: {secretName: s, optional: true}}]}`, refusal: `rule "agent": the sidecar needs the volume name "spool"`},
			{pod: `metadata: {annotations: {kubernetes.io/config.mirror: x}}, spec: {nodeName: node, volumes: [{name: spool, emptyDir: {}}]}`, refusal: `"spool"`},
		}},
		"a Pod that must finish gets a native sidecar": {`
- {name: a, sidecar: {native: false, container: {name: agent, image: i}}}`, []podCase{
			{want: `spec: {containers: [{}, {name: agent}]}`},
			{pod: `spec: {restartPolicy: OnFailure}`, want: `spec: {containers: [{}], initContainers: [{name: agent, restartPolicy: Always}]}`},
		}},
		"a Windows Pod gets nothing for Linux": {sidecarRule + `
- {name: b, default: {spec: {securityContext: {fsGroup: 1, runAsNonRoot: true}, nodeSelector: {kubernetes.io/os: linux}}}}
- {name: c, each: containers, default: {securityContext: {capabilities: {drop: [ALL]}, readOnlyRootFilesystem: true}}}`, []podCase{
			{pod: `spec: {` + windows + `}`, want: `spec: {nodeSelector: null, ` + linuxOnly + `}`, warning: "no sidecar for a Windows Pod"},
			{pod: `spec: {` + windowsNode + `}`, want: `spec: {` + linuxOnly + `}`},
		}},
		"a variable goes before its first use": {`
- {name: a, each: containers, set: {env: [{name: TENANT_ID, value: "${namespaceObject.metadata.labels.tenant}"}]}}`, []podCase{{
			pod: app(`env: [{name: P}, {name: Q, value: jobs-$(TENANT_ID)}]`), want: `spec: {containers: [{env: [{name: P}, {name: TENANT_ID, value: acme}, {name: Q}]}]}`,
		}}},
		"alternatives are replaced whole or left whole": {`
- {name: a, each: containers, set: {env: [{name: A, value: a}], livenessProbe: {tcpSocket: {port: 1}}}}
- {name: b, each: containers, default: {env: [{name: B, value: b}], readinessProbe: {tcpSocket: {port: 1}}, startupProbe: {initialDelaySeconds: 1}}}
- {name: c, set: {spec: {volumes: [{name: a, emptyDir: {}}]}}}
- {name: d, default: {spec: {volumes: [{name: b, emptyDir: {}}], tolerations: [{key: k, value: v}]}}}`, []podCase{{
			pod: `spec: {tolerations: [{key: k, operator: Exists}], initContainers: [{name: i, image: i}], volumes: [{name: a, secret: {secretName: s}}, {name: b, secret: {secretName: s}}],
				containers: [{name: app, image: i, env: [{name: A, ` + fromField + `}, {name: B, ` + fromField + `}], livenessProbe: {exec: {command: [x]}}, readinessProbe: {exec: {command: [x]}}}]}`,
			want: `spec: {initContainers: [{livenessProbe: null}], volumes: [{emptyDir: {}, secret: null}, {emptyDir: null, secret: {}}],
				containers: [{env: [{value: a, valueFrom: null}, {value: null, valueFrom: {}}], livenessProbe: {exec: null, tcpSocket: {}}, readinessProbe: {tcpSocket: null}, startupProbe: null}]}`,
		}}},
		"a default never puts a request above its limit": {`
- {name: a, each: containers, default: {resources: {requests: {memory: 64Mi}, limits: {memory: 256Mi, example.com/gpu: 2}}}}`, []podCase{
			{pod: app(`resources: {limits: {memory: 32Mi}}`), want: `spec: {containers: [{resources: {requests: {memory: 32Mi}}}]}`},
			{pod: app(`resources: {requests: {memory: 1Gi}}`), want: `spec: {containers: [{resources: {limits: {memory: 1Gi}}}]}`, warning: "not the default 256Mi"},
			{pod: `spec: {resources: {limits: {memory: 16Mi}}}`, want: `spec: {containers: [{resources: {limits: {memory: null}}}]}`, warning: "its own budget"},
		}},
		"nor does it with a limit that an earlier rule set": {`
- {name: a, each: containers, set: {resources: {limits: {memory: 32Mi}}}}
- {name: b, each: containers, default: {resources: {requests: {memory: 64Mi}}}}`, []podCase{
			{want: `spec: {containers: [{resources: {requests: {memory: 32Mi}}}]}`, warning: "not the default 64Mi"},
		}},
		"a default that contradicts the Pod is skipped": {`
- {name: a, each: containers, default: {securityContext: {allowPrivilegeEscalation: false, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}, ports: [{name: web, containerPort: 80}]}}
- {name: b, default: {spec: {hostUsers: false, shareProcessNamespace: true, schedulingGates: [{name: gate}], securityContext: {sysctls: [{name: net.core.somaxconn, value: "1"}]}}}}`, []podCase{
			{pod: app(`securityContext: {privileged: true}`), want: `spec: {containers: [{securityContext: {allowPrivilegeEscalation: null, runAsNonRoot: true}}]}`},
			{pod: app(`securityContext: {capabilities: {add: [CAP_SYS_ADMIN]}}`), want: `spec: {containers: [{securityContext: {allowPrivilegeEscalation: null}}]}`},
			{pod: `spec: {securityContext: {runAsUser: 0}}`, want: `spec: {containers: [{securityContext: {runAsNonRoot: null}}]}`},
			{pod: app(`securityContext: {seccompProfile: {type: Localhost, localhostProfile: p}}, ports: [{name: web, containerPort: 8080}]`), want: `spec: {containers: [{ports: [{}]}]}`},
			{pod: `metadata: {annotations: {container.seccomp.security.alpha.kubernetes.io/app: unconfined}}`, want: `spec: {containers: [{securityContext: {seccompProfile: null}}]}`},
			{pod: `spec: {hostPID: true, hostNetwork: true, nodeName: node}`, want: `spec: {hostUsers: null, shareProcessNamespace: null, schedulingGates: null, securityContext: {sysctls: null}}`},
		}},
		"a priority class brings its priority": {`
- {name: a, set: {spec: {priorityClassName: urgent}}}`, []podCase{{want: `spec: {priority: 1000, preemptionPolicy: Never}`}, {pod: `spec: {priority: 0}`, want: `spec: {priority: 1000}`}}},
		"text stays text, and an illegal label names its rule": {`
- {name: copy, set: {metadata: {annotations: {to: "${object.metadata.annotations.from}"}}}}
- {name: label, when: "has(object.metadata.annotations.label)", set: {metadata: {labels: {l: "${object.metadata.annotations.label}"}}}}`, []podCase{
			{pod: `metadata: {annotations: {from: "a\": \"b\"}\n${1 + 1}"}}`, want: `metadata: {annotations: {to: "a\": \"b\"}\n${1 + 1}"}}`},
			{pod: `metadata: {annotations: {from: x, label: ann@example.com}}`, refusal: `rule "label": metadata.labels.l: "ann@example.com" is not a legal value`},
		}},
		"every image is rewritten": {sidecarRule + `
- {name: mirror, images: {docker.io: "reg.lan:5000/hub"}}`, []podCase{{
			pod: `spec: {initContainers: [{name: i, image: redis}], containers: [{name: a, image: "acme/api:2"}, {name: b, image: <image>}], volumes: [{name: v, image: {reference: data}}]}`,
			want: `spec: {initContainers: [{image: "reg.lan:5000/hub/library/redis"}, {image: "reg.lan:5000/hub/library/agent:1"}],
				containers: [{image: "reg.lan:5000/hub/acme/api:2"}, {image: <image>}], volumes: [{image: {reference: "reg.lan:5000/hub/library/data"}}, {}]}`,
			warning: `"<image>" is not an image name`,
		}}},
		"require judges the final object": {`
- {name: first, require: "has(object.spec.hostname)"}
- {name: advice, require: "false", action: Warn, message: "mind\nthe gap"}
- {name: a, when: "!has(object.spec.subdomain)", set: {spec: {hostname: h}}}
- {name: second, require: "!has(object.spec.subdomain)", message: "no ${object.spec.subdomain}"}`, []podCase{
			{warning: `rule "advice": mind the gap`},
			{pod: `spec: {subdomain: s}`, refusal: `rule "first": this must hold: has(object.spec.hostname); rule "second": no s`},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, in)
			b.enforce("pods", "rules:"+c.rules)
			for _, each := range c.pods {
				b := b
				if each.controller != "" {
					b = b.asController(each.controller)
				}
				pod, err := b.try(each.pod, client.DryRunAll)
				if each.refusal != "" {
					expectError(t, err, each.refusal)
					continue
				}
				rig.Must(t, err)
				b.expect(pod, each.want)
				b.expectWarning(each.warning)
			}
		})
	}
}

func TestAnExistingPodKeepsItsSpec(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	pod := b.create(`metadata: {finalizers: [corp.io/hold]}, spec: {containers: [{name: app, image: "app:latest"}, {name: other, image: "other:1"}]}`)
	rig.Must(t, b.debug(pod, "first"))
	b.enforce("pods", "rules:"+sidecarRule+`
- {name: label, set: {metadata: {labels: {a: b}}, spec: {hostname: h}}}
- {name: mirror, images: {docker.io: reg.lan}}
- {name: extras, each: containers, default: {env: [{name: A}], resources: {requests: {cpu: 1}}, ports: [{containerPort: 1}], volumeMounts: [{name: spool, mountPath: /s}]}}
- {name: pinned, each: containers, require: "image(container.image).tag != 'latest'"}`)

	rig.Must(t, b.patch(pod, `metadata: {finalizers: null}`))
	b.expect(pod, `metadata: {labels: null}`)
	rig.Must(t, b.patch(pod, `metadata: {annotations: {a: b}}`))
	b.expect(pod, `metadata: {labels: {a: b}}, spec: {hostname: null, initContainers: null, containers: [{image: "app:latest", env: null}, {image: "other:1"}]}`)

	rig.Must(t, b.debug(pod, "second"))
	b.expect(pod, `spec: {ephemeralContainers: [{name: second, image: "reg.lan/library/debugger:1", env: [{name: A}], ports: null, volumeMounts: null, resources: {requests: null}},
		{name: first, image: "debugger:1", env: null}]}`)

	setImage := func(image string) error {
		return b.Objects.Patch(t.Context(), pod, client.RawPatch("application/json-patch+json", fmt.Appendf(nil, `[{"op":"replace","path":"/spec/containers/1/image","value":%q}]`, image)))
	}
	expectError(t, setImage("other:latest"), `rule "pinned": container "other"`)
	rig.Must(t, setImage("other:2"))
	b.expect(pod, `spec: {containers: [{image: "app:latest"}, {image: "reg.lan/library/other:2", env: null}]}`)
}

func TestAKubeletsMirrorPodKeepsItsSpec(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	b.enforce("pods", `rules: [{name: a, set: {metadata: {labels: {a: b}}, spec: {hostname: h}}}]`)
	const mirror = `metadata: {annotations: {kubernetes.io/config.mirror: x}}, spec: {nodeName: node}`
	b.expect(b.create(mirror), `spec: {hostname: h}`)

	b.expect(b.as("system:node:node", "system:nodes").create(mirror), `metadata: {labels: {a: b}}, spec: {hostname: null}`)
}

func TestAContainerFromALaterPolicyIsMutatedAndNothingIsDoubled(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	later := strings.Replace(b.policy("pods", `rules: [{name: a, sidecar: {native: false, container: {name: late, image: i}}}]`), "name: case", "name: zzz", 1)
	rig.Must(t, b.PutPolicy(t.Context(), "later", later))
	b.enforce("pods", "rules:"+sidecarRule+"\n- {name: b, each: containers, set: {env: [{name: A}]}}")
	b.expect(b.create(""), `spec: {initContainers: [{env: [{name: A}]}], containers: [{env: [{name: A}]}, {name: late, env: [{name: A}]}], volumes: [{name: spool}]}`)
}

func TestAJobKeepsItsTemplateAndACustomResourceItsFields(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	b.MustApply(t, crd("gadgets", "Gadget", "example.com", "Namespaced"))
	job := b.create(`apiVersion: batch/v1, kind: Job, spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: redis}]}}}`)
	b.enforce("jobs, gadgets.example.com", `rules: [{name: a, set: {metadata: {labels: {a: b}}}}, {name: b, images: {docker.io: reg.lan}}]`)
	rig.Must(t, b.patch(job, `spec: {suspend: true}`))
	b.expect(job, `metadata: {labels: {a: b}}, spec: {template: {spec: {containers: [{image: redis}]}}}`)
	b.expect(b.create(`apiVersion: example.com/v1, kind: Gadget, spec: {big: 9007199254740993}`), `metadata: {labels: {a: b}}, spec: {big: 9007199254740993}`)
}

func TestWarnModeChangesAndRefusesNothing(t *testing.T) {
	b := newBench(t, install(t))
	replica := b.Up(1)[0]
	b.enforce("pods", `mode: Warn
rules: [{name: a, set: {spec: {hostname: h}}}, {name: b, require: "false", message: never}, {name: c, require: "object.nope"}]`)
	b.expect(b.create(""), `spec: {hostname: null}`)
	b.expectWarning("would change this, by rules a", `would refuse this: rule "b": never`, `rule "c": skipped: no such key`)
	replica.Stop()
	b.create("")
}

func TestAWorkloadWhosePodsWouldBeRefusedGetsAWarning(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	b.enforce("pods", `rules:
- {name: mend, each: containers, default: {workingDir: /}}
- {name: mended, each: containers, require: "has(container.workingDir)"}
- {name: pinned, each: containers, require: "container.imagePullPolicy != 'Always'", message: pin it}`)
	template := func(image, restart string) string {
		return `template: {metadata: {labels: {a: b}}, spec: {restartPolicy: ` + restart + `, containers: [{name: a, image: "` + image + `"}]}}`
	}
	for _, workload := range []func(string) string{
		func(image string) string {
			return `apiVersion: apps/v1, kind: Deployment, spec: {selector: {matchLabels: {a: b}}, ` + template(image, "Always") + `}`
		},
		func(image string) string {
			return `apiVersion: batch/v1, kind: CronJob, spec: {schedule: "@daily", jobTemplate: {spec: {` + template(image, "Never") + `}}}`
		},
	} {
		b.create(workload("redis"))
		b.expectWarning(`its Pods would be refused: policy "` + b.name + `", rule "pinned": pin it`)
		if b.create(workload("redis:7")); b.warnings != nil {
			t.Errorf("a sound workload got %q", b.warnings)
		}
	}
}

func TestSubresourcesAndNamespacesCanBeMatched(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	pod := b.create("")
	b.enforce("namespaces, pods/binding", `rules:
- {name: a, when: "request.kind.kind == 'Namespace'", set: {metadata: {annotations: {tenant: "${namespaceObject.metadata.labels.tenant}"}}}}
- {name: b, when: "request.kind.kind == 'Binding'", require: "object.target.name != 'forbidden'"}`)
	namespace := b.object("apiVersion: v1, kind: Namespace, metadata: {name: " + b.name + "}")
	rig.Must(t, b.patch(namespace, `metadata: {labels: {tenant: other}}`))
	b.expect(namespace, `metadata: {annotations: {tenant: other}}`)
	bind := func(node string) error {
		return b.Objects.SubResource("binding").Create(t.Context(), pod, b.object("apiVersion: v1, kind: Binding, metadata: {name: "+pod.GetName()+"}, target: {name: "+node+"}"))
	}
	expectError(t, bind("forbidden"), `rule "b"`)
	rig.Must(t, bind("allowed"))
}

func TestWhatCanNeverWorkIsRefusedAtApplyAndWhatMayGetsAWarning(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	b.AwaitStatus()
	for text, want := range map[string]string{
		b.policy("pods", `rules: [{name: a, each: containers, default: {imagePullPolicy: Always}}]`): "fills in imagePullPolicy",
		b.policy("pods", `rules: [{name: a, require: "!object.spec.?hostPid.orValue(false)"}]`):      `did you mean "hostPID"?`,
		b.policy("pods/exec", "  operations: [CREATE]\nrules: [{name: a, require: 'false'}]"):        "never selects pods/exec",
	} {
		expectError(t, b.PutPolicy(t.Context(), "p", text), want)
	}
	text := b.policy("pods, gizmos.example.com", `rules: [{name: a, require: "true"}]`) + "---\n" +
		strings.Replace(b.policy("pods", `rules: [{name: a, require: "!has(object.spec.novelty)"}]`), "name: case", "name: newer", 1)
	rig.Must(t, b.PutPolicy(rig.CollectWarnings(t.Context(), &b.warnings), "p", text))
	b.expectWarning(`no field "novelty"`, "gizmos.example.com: the cluster has no such resource")
}

func TestATokenThatARuleTurnsOffIsNotMounted(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	b.enforce("pods", `rules: [{name: a, set: {spec: {automountServiceAccountToken: false}}}]`)
	if stored := rig.Try(b.create("").MarshalJSON()).Must(t); strings.Contains(string(stored), "kube-api-access") {
		t.Errorf("the Pod is %s", stored)
	}
}
