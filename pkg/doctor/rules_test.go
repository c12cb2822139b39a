package doctor

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"graft.sh/graft/internal/cli/manifest"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// bundle returns a caBundle with a CA for each pair of days from now.
func bundle(days ...int) string {
	var text []byte
	for pair := range slices.Chunk(days, 2) {
		public, key, _ := ed25519.GenerateKey(rand.Reader)
		template := &x509.Certificate{NotBefore: now.AddDate(0, 0, pair[0]), NotAfter: now.AddDate(0, 0, pair[1])}
		der, _ := x509.CreateCertificate(rand.Reader, template, template, public, key)
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return base64.StdEncoding.EncodeToString(text)
}

var goodBundle = bundle(-10, 400)

// healthy is a webhook with nothing wrong. Each case changes some of its text.
var healthy = `
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: hook}
webhooks:
- name: hook.example.com
  clientConfig: {caBundle: "` + goodBundle + `", service: {namespace: hook, name: hook, port: 443}}
  rules: [{apiGroups: [""], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [pods]}]
  namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [hook, kube-system, kube-node-lease]}]}
  failurePolicy: Fail
  sideEffects: None
  timeoutSeconds: 10
---
{apiVersion: v1, kind: Namespace, metadata: {name: hook}}
---
{apiVersion: v1, kind: Service, metadata: {namespace: hook, name: hook}, spec: {clusterIP: 10.0.0.9, selector: {app: hook}, ports: [{port: 443}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {namespace: hook, name: hook, labels: {kubernetes.io/service-name: hook}}, ports: [{port: 9443}],
 endpoints: [{addresses: [a], nodeName: one, conditions: {ready: true}}, {addresses: [b], nodeName: two, conditions: {ready: true}}]}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: hook, name: hook}, spec: {replicas: 2, template: {metadata: {labels: {app: hook}},
 spec: {priorityClassName: high, containers: [{name: c, readinessProbe: {}, resources: {requests: {cpu: 1, memory: 1}}}]}}}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {namespace: hook, name: hook}, spec: {selector: {matchLabels: {app: hook}}}}
---
`

// An edit is pairs of old and new text.
type edit []string

func (e edit) and(more ...string) edit { return slices.Concat(e, more) }

func (e edit) of(t *testing.T, text string) string {
	for pair := range slices.Chunk(e, 2) {
		if !strings.Contains(text, pair[0]) {
			t.Fatalf("there is no %q to change", pair[0])
		}
		text = strings.ReplaceAll(text, pair[0], pair[1])
	}
	return text
}

var (
	open       = edit{"Fail", "Ignore"}
	down       = edit{"ready: true", "ready: false"}
	seesItself = edit{"[hook, ", "[else, "}
	seesSystem = edit{", kube-system, kube-node-lease", ""}
)

func matching(group, resource string) edit {
	return edit{`apiGroups: [""]`, fmt.Sprintf("apiGroups: [%q]", group), "[pods]", fmt.Sprintf("[%q]", resource)}
}

func with(field string) edit { return edit{"  sideEffects", "  " + field + "\n  sideEffects"} }
func byURL(host string) edit {
	return edit{"service: {namespace: hook, name: hook, port: 443}", "url: https://" + host + "/x"}
}
func timeout(seconds int) edit {
	return edit{"timeoutSeconds: 10", fmt.Sprint("timeoutSeconds: ", seconds)}
}
func condition(cel string) edit {
	return with(fmt.Sprintf("matchConditions: [{name: c, expression: %q}]", cel))
}

type doctorCase struct {
	edit edit
	// others are further webhooks, each with a namespace and backend of its own.
	others  []edit
	extra   string
	prepare func(*Snapshot)
	options Options
	// want is the first webhook's findings, as id:severity.
	want string
}

func (c doctorCase) examine(t *testing.T) *Report {
	text := c.edit.of(t, healthy) + c.extra + "\n---\n"
	for i, other := range c.others {
		text += regexp.MustCompile(`\bhook\b`).ReplaceAllString(other.of(t, healthy), fmt.Sprint("other", i))
		text = strings.ReplaceAll(text, " HOOK,", " hook,") // the first webhook's namespace
	}
	objects, err := (&manifest.Reader{Stdin: strings.NewReader(text), Warn: func(string) {}}).Objects([]string{"-"})
	if err != nil {
		t.Fatal(err)
	}
	s := NewSnapshot()
	s.live = true
	s.nodes = 2
	s.version = version.MajorMinor(1, 34)
	for _, object := range objects {
		if err := s.Add(object.Kind, []byte(object.JSON), ""); err != nil {
			t.Fatal(err)
		}
	}
	if c.prepare != nil {
		c.prepare(s)
	}
	c.options.Now = now
	return Examine(s, c.options)
}

func offline(s *Snapshot) { s.live, s.version, s.nodes, s.slices = false, nil, 0, nil }
func onGKE(s *Snapshot)   { s.gke = true }

const calico = "{apiVersion: v1, kind: Namespace, metadata: {name: calico-system}}"

const flannel = `{apiVersion: apps/v1, kind: DaemonSet, metadata: {namespace: kube-flannel, name: flannel},
	spec: {template: {spec: {hostNetwork: true, priorityClassName: system-node-critical, containers: [{name: c}]}}}}`

func budget(field string) edit {
	return edit{"spec: {selector: {matchLabels", "spec: {" + field + ", selector: {matchLabels"}
}

func strategy(replicas int, fields string) edit {
	return edit{"replicas: 2", fmt.Sprintf("replicas: %d, strategy: {%s}", replicas, fields)}
}

func conversion(service, bundle string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.hook.example.com},
		spec: {conversion: {strategy: Webhook, webhook: {clientConfig: {caBundle: %q, service: {namespace: hook, name: %s}}}}}}`, bundle, service)
}

func apiService(spec string) string {
	return "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.hook.example.com}, spec: {" + spec + "}}"
}

const anyGroup = "apiGroups: ['*'], apiVersions: ['*'], operations: ['*']"

func admissionPolicy(resources, more, actions string) string {
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: hook},
		spec: {matchConstraints: {resourceRules: [{%s, resources: [%s]}]}, %s}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: b}, spec: {policyName: hook, validationActions: %s}}`,
		anyGroup, resources, more, actions)
}

var (
	notEachOther    = edit{"[hook, ", "[hook, other0, other1, other2, "}
	everything      = matching("*", "*").and("Mutating", "Validating")
	oneReady        = edit{"two, conditions: {ready: true", "two, conditions: {ready: false"}
	deleting        = open.and("CREATE, UPDATE", "DELETE")
	secondContainer = edit{"containers: [", "containers: [{name: d, resources: {limits: {cpu: 1, memory: 1}}}, "}
	three           = []edit{open, open, open}
)

// cases has, for each rule, cases that trigger it and near misses that do not.
var cases = map[string][]doctorCase{
	"service-missing": {
		{edit: edit{"name: hook, port", "name: gone, port"}, want: "service-missing:error"},
		{edit: open.and("hook, port: 443", "hook, port: 8443"), want: "service-missing:warning"},
		{edit: edit{", port: 443}}", "}}"}},
		{edit: edit{"name: hook, port", "name: gone, port"}, prepare: offline},
	},
	"no-endpoints": {
		{edit: down, want: "no-endpoints:error"},
		{edit: down.and("clusterIP: 10.0.0.9", "type: ExternalName")},
		{edit: edit{"namespace: hook, name: hook, port", "namespace: default, name: kubernetes, port"}},
	},
	"url-in-cluster": {
		{edit: byURL("hook.hook.svc"), want: "url-in-cluster:warning"},
		{edit: byURL("10.0.0.9"), want: "url-in-cluster:warning"},
		{edit: byURL("hook.hook.svc.corp.example"), want: "url-in-cluster:warning"},
		{edit: byURL("10.0.0.10")},
		{edit: byURL("a.b.svc.example.com")},
	},
	"firewall-port": {{prepare: onGKE, want: "firewall-port:info"}, {edit: edit{"9443", "10250"}, prepare: onGKE}, {}},
	"ca-invalid": {
		{edit: edit{goodBundle, ""}, want: "ca-invalid:error"},
		{edit: open.and(goodBundle, "Z2FyYmFnZQ=="), want: "ca-invalid:warning"},
		{edit: edit{goodBundle, bundle(-9, -1, 5, 400)}, want: "ca-invalid:error"},
		{edit: edit{goodBundle, bundle(-9, -1, -1, 400)}},
		{edit: edit{goodBundle, "Cg=="}, prepare: offline},
		{edit: edit{`"` + goodBundle + `"`, "{{ .CA }}"}, prepare: offline},
		{edit: edit{goodBundle, "${CA_BUNDLE}"}.and(seesItself...), prepare: offline, want: "self-deadlock:error"},
		{edit: byURL("example.com").and(goodBundle, "")},
	},
	"ca-expiring": {
		{edit: edit{goodBundle, bundle(-360, 20)}, want: "ca-expiring:warning"},
		{edit: edit{goodBundle, bundle(-10, 20)}},
		{edit: edit{goodBundle, bundle(-3600, 40)}},
		{edit: edit{goodBundle, bundle(-360, 20, -1, 400)}},
	},
	"self-deadlock": {
		{edit: seesItself, want: "self-deadlock:error"},
		{edit: seesItself, prepare: offline, want: "self-deadlock:error"},
		{edit: seesItself.and(down...), want: "self-deadlock:error:now no-endpoints:error"},
		{edit: seesItself.and(condition("authorizer.group('').resource('pods').check('get').allowed()")...), want: "self-deadlock:warning"},
		{edit: seesItself.and(condition("object.metadata.ownerReferences[0].kind == 'ReplicaSet'")...), want: "self-deadlock:error"},
		{
			edit: seesItself.and(with("objectSelector: {matchExpressions: [{key: pod-template-hash, operator: Exists}]}")...),
			want: "self-deadlock:error",
		},
		{edit: seesItself.and(condition("!has(object.metadata.ownerReferences)")...)},
		{edit: seesItself.and("Deployment", "StatefulSet").
			and(with("objectSelector: {matchExpressions: [{key: statefulset.kubernetes.io/pod-name, operator: DoesNotExist}]}")...)},
		{edit: seesItself.and("Deployment", "DaemonSet").and(condition("!request.userInfo.username.endsWith('daemon-set-controller')")...)},
		{edit: seesItself.and(open...)},
		{edit: seesItself.and("CREATE, ", "")},
		{edit: seesItself.and(with("objectSelector: {matchExpressions: [{key: app, operator: NotIn, values: [hook]}]}")...)},
		{edit: seesItself.and(condition("object.spec.priorityClassName != 'high'")...)},
	},
	"mutual-deadlock": {
		{others: []edit{{}}, want: "mutual-deadlock:error"},
		{edit: down, others: []edit{down}, want: "mutual-deadlock:error:now no-endpoints:error"},
		{
			edit: edit{"[hook, ", "[hook, other1, "}, others: []edit{{"[hook, ", "[hook, HOOK, "}, {"[hook, ", "[hook, other0, "}},
			want: "mutual-deadlock:error",
		},
		{others: []edit{open}},
		{edit: notEachOther, others: []edit{{}}},
	},
	"system-namespace": {
		{edit: seesSystem, want: "system-namespace:error"},
		{edit: seesSystem.and(open...), want: "system-namespace:warning"},
		{edit: seesSystem.and(matching("", "configmaps")...), want: "system-namespace:warning"},
		{edit: seesSystem.and(condition("size(object.spec.containers) > 1")...), want: "system-namespace:warning"},
		{edit: seesSystem.and(matching("", "configmaps")...).and(open...)},
		{edit: seesSystem.and(matching("example.com", "*")...)},
		{edit: seesSystem.and(with("objectSelector: {matchLabels: {inject: 'true'}}")...)},
		{edit: seesSystem.and(condition("request.namespace != 'kube-system'")...)},
		{edit: seesSystem.and(condition("object.metadata.namespace != 'kube-system'")...)},
	},
	"network-plugin": {
		{extra: flannel, want: "network-plugin:error"},
		{extra: flannel, prepare: offline, want: "network-plugin:error"},
		{extra: flannel, edit: open},
		{extra: flannel, edit: edit{"[hook, ", "[hook, kube-flannel, "}},
		{extra: flannel, edit: condition("!has(object.spec.hostNetwork)")},
		{extra: strings.Replace(flannel, "hostNetwork: true", "hostNetwork: false", 1)},
		{extra: flannel, edit: condition("!authorizer.serviceAccount(request.namespace, 'a').group('').resource('nodes').check('list').allowed()")},
		{extra: strings.Replace(flannel, "system-node", "urgent", 1)},
		{extra: strings.Replace(flannel, "DaemonSet", "StatefulSet", 1)},
		{extra: strings.NewReplacer("DaemonSet", "Deployment", "system-node", "system-cluster").Replace(flannel), want: "network-plugin:error"},
	},
	"budget-blocks-drain": {
		{edit: budget("minAvailable: 2"), want: "budget-blocks-drain:warning"},
		{edit: budget("minAvailable: 60%"), want: "budget-blocks-drain:warning"},
		{edit: budget("maxUnavailable: 0").and(open...), prepare: offline, want: "budget-blocks-drain:warning"},
		{edit: budget("minAvailable: 1")},
		{edit: budget("maxUnavailable: 1%")},
		{edit: budget("minAvailable: 2").and("Deployment", "DaemonSet")},
	},
	"rollout-outage": {
		{edit: strategy(2, "type: Recreate"), want: "rollout-outage:warning"},
		{edit: strategy(1, "rollingUpdate: {maxUnavailable: 1}").and(open...), want: "rollout-outage:info"},
		{edit: strategy(1, "rollingUpdate: {maxSurge: 0}"), want: "rollout-outage:warning"},
		{edit: strategy(1, "").and("Deployment", "StatefulSet"), want: "rollout-outage:warning"},
		{edit: strategy(1, "")},
		{edit: strategy(2, "rollingUpdate: {maxUnavailable: 1, maxSurge: 0}")},
	},
	"registered-at-run-time": {
		{edit: edit{"  rules: ", "  # "}, prepare: offline, want: "registered-at-run-time:info"},
		{extra: "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: hook}}", prepare: offline, want: "registered-at-run-time:info"},
		{edit: edit{"  rules: ", "  # "}},
		{prepare: offline},
	},
	"conversion-webhook": {
		{extra: conversion("gone", goodBundle), want: "conversion-webhook:error"},
		{extra: strings.Replace(conversion("gone", goodBundle), "strategy: Webhook", "strategy: webhook", 1), want: "conversion-webhook:error"},
		{extra: conversion("hook", ""), want: "conversion-webhook:error"},
		{extra: conversion("hook", bundle(-360, 20)), want: "conversion-webhook:warning"},
		{extra: conversion("hook", goodBundle), edit: oneReady, want: "single-replica:warning conversion-webhook:warning"},
		{extra: conversion("hook", goodBundle), edit: oneReady, options: Options{Ignore: []string{"single-replica"}}},
		{extra: conversion("hook", goodBundle)},
		{extra: conversion("hook", "${CA}"), prepare: offline},
		{extra: strings.Replace(conversion("gone", ""), "strategy: Webhook", "strategy: None", 1)},
	},
	"api-service": {
		{extra: apiService("service: {namespace: hook, name: gone}, insecureSkipTLSVerify: true"), want: "api-service:error"},
		{extra: apiService("service: {namespace: hook, name: hook}"), want: "api-service:error"},
		{extra: apiService("service: {namespace: hook, name: hook}, insecureSkipTLSVerify: true")},
		{extra: apiService("service: {namespace: hook, name: hook}, caBundle: " + goodBundle)},
		{extra: apiService("group: apps")},
	},
	"admission-policy": {
		{extra: admissionPolicy("nodes", "", "[Deny]"), want: "admission-policy:warning"},
		{extra: admissionPolicy("'*'", "", "[Audit, Deny], matchResources: {}"), want: "admission-policy:warning"},
		{extra: admissionPolicy("pods", "", "[Deny]"), want: "admission-policy:info"},
		{extra: admissionPolicy("nodes", "", "[Warn]")},
		{extra: admissionPolicy("nodes", "failurePolicy: Ignore", "[Deny]")},
		{extra: admissionPolicy("nodes", `matchConditions: [{name: c, expression: "request.userInfo.username == 'ann'"}]`, "[Deny]")},
		{extra: admissionPolicy("deployments, tokenreviews", "", "[Deny]")},
		{extra: admissionPolicy("leases", "", "[Deny], matchResources: {namespaceSelector: {matchLabels: {a: b}}}")},
		{extra: admissionPolicy("services", "", "[Deny], matchResources: {excludeResourceRules: [{"+anyGroup+", resources: [services], resourceNames: [kubernetes]}]}")},
	},
	"platform-namespace": {{extra: calico, want: "platform-namespace:warning"}, {edit: open, extra: calico}, {}},
	"leases": {
		{edit: seesSystem.and(matching("coordination.k8s.io", "leases")...), want: "leases:error"},
		{edit: edit{", kube-node-lease", ""}.and(matching("coordination.k8s.io", "leases")...).and(open...), want: "leases:warning"},
		{edit: seesSystem.and(matching("coordination.k8s.io", "leases")...).and(open...).and(timeout(3)...)},
		{
			edit: seesSystem.and(matching("coordination.k8s.io", "leases")...).
				and(condition("object.metadata.name == 'kube-controller-manager'")...),
			want: "leases:warning",
		},
		{edit: matching("coordination.k8s.io", "leases")},
	},
	"critical-resource": {
		{edit: matching("", "nodes"), want: "critical-resource:error"},
		{edit: matching("certificates.k8s.io", "*").and(open...), want: "critical-resource:warning"},
		{edit: matching("authentication.k8s.io", "tokenreviews"), want: "critical-resource:error"},
		{edit: matching("authorization.k8s.io", "subjectaccessreviews"), want: "critical-resource:error"},
		{edit: matching("authentication.k8s.io", "tokenreviews"), prepare: func(s *Snapshot) { s.version = version.MajorMinor(1, 37) }},
		{edit: matching("", "nodes").and(condition("request.name.startsWith('gpu-')")...), want: "critical-resource:warning"},
		{edit: edit{"[pods]", "[nodes], scope: Namespaced"}},
		{edit: matching("scheduling.k8s.io", "priorityclasses"), want: "critical-resource:error"},
		{edit: matching("apiextensions.k8s.io", "customresourcedefinitions"), want: "critical-resource:error"},
		{edit: matching("apiregistration.k8s.io", "apiservices").and(open...), want: "critical-resource:warning"},
		{edit: matching("", "namespaces").and(seesSystem...), want: "critical-resource:error"},
		{edit: matching("", "namespaces")},
		{edit: matching("", "services"), want: "critical-resource:error"},
		{edit: matching("", "services").and("[hook, ", "[hook, default, ")},
		{edit: matching("", "services").and(condition("request.userInfo.username != 'system:apiserver'")...)},
	},
	"system-rbac": {
		{edit: matching("rbac.authorization.k8s.io", "clusterroles"), want: "system-rbac:error"},
		{edit: matching("rbac.authorization.k8s.io", "clusterrolebindings").and(open...), want: "system-rbac:warning"},
		{edit: matching("rbac.authorization.k8s.io", "clusterroles").and(condition("!request.name.startsWith('system:')")...)},
		{edit: matching("rbac.authorization.k8s.io", "clusterroles").and(condition("!object.metadata.name.startsWith('system:')")...)},
		{
			edit: matching("rbac.authorization.k8s.io", "clusterroles").and(condition("request.name.startsWith('system:controller:')")...),
			want: "system-rbac:error",
		},
		{edit: matching("rbac.authorization.k8s.io", "roles")},
	},
	"recovery-path": {
		{edit: matching("", "pods/status"), want: "recovery-path:warning"},
		{edit: matching("", "pods/binding"), want: "recovery-path:warning"},
		{edit: matching("", "pods/eviction"), want: "recovery-path:warning"},
		{edit: matching("discovery.k8s.io", "endpointslices"), want: "recovery-path:warning"},
		{edit: matching("", "pods/eviction").and(open...)},
		{edit: matching("", "pods/eviction").and(condition("request.namespace != 'default'")...), want: "recovery-path:info"},
		{edit: matching("", "pods/eviction").and(condition("request.operation == 'DELETE'")...)},
		{edit: matching("", "pods/exec")},
	},
	"catch-all": {
		{
			edit: seesItself.and(seesSystem...).and(matching("*", "*/*")...).and("Mutating", "Validating"), extra: calico,
			want: "catch-all:error",
		},
		{edit: seesSystem.and(matching("*", "*")...).and(open...).and("Mutating", "Validating"), want: "catch-all:info"},
		{
			edit: seesItself.and(down...).and(matching("*", "*")...).and("Mutating", "Validating"),
			want: "self-deadlock:error:now no-endpoints:error catch-all:error",
		},
		{
			edit: edit{"rules: [", `rules: [{apiGroups: ["*"], apiVersions: ["*"], operations: [CREATE], resources: ["*"]}, `,
				"[pods]", "[nodes]", "Mutating", "Validating"},
			want: "critical-resource:error catch-all:error",
		},
		{
			edit: everything, options: Options{Ignore: []string{"catch-all:hook"}},
			want: "critical-resource:error system-rbac:error recovery-path:warning",
		},
		{edit: everything.and(condition("authorizer.path('/').check('get').allowed()")...), want: "catch-all:warning"},
		{edit: everything.and(condition("request.name == 'node'")...), want: "critical-resource:error catch-all:warning"},
		{edit: everything.and(condition("request.userInfo.username.startsWith('system:serviceaccount:')")...), want: "catch-all:error"},
		{edit: everything.and(condition("false")...)},
		{edit: everything.and("CREATE, UPDATE", "CONNECT")},
		{edit: matching("*", "pods")},
	},
	"secrets-exposed": {
		{edit: byURL("example.com").and(matching("", "secrets")...), want: "secrets-exposed:warning"},
		{
			edit: byURL("example.com").and(matching("", "secrets")...).and(condition("request.namespace == 'prod'")...),
			want: "secrets-exposed:info",
		},
		{edit: byURL("10.0.0.10").and(matching("", "secrets")...), prepare: offline},
		{edit: matching("", "secrets")},
		{edit: byURL("127.0.0.1").and(matching("", "secrets")...)},
	},
	"owned-objects": {
		{edit: matching("apps", "replicasets"), want: "owned-objects:warning"},
		{edit: matching("apps", "controllerrevisions"), want: "owned-objects:warning"},
		{edit: matching("apps", "replicasets").and("Mutating", "Validating")},
		{edit: matching("apps", "deployments")},
	},
	"side-effects": {{edit: edit{"None", "Some"}, want: "side-effects:warning"}, {edit: edit{"None", "NoneOnDryRun"}}},
	"long-timeout": {
		{edit: timeout(29), want: "long-timeout:info"},
		{edit: timeout(30), want: "long-timeout:warning"},
		{edit: timeout(16).and(matching("", "nodes")...), want: "critical-resource:error long-timeout:warning"},
		{edit: timeout(15).and(matching("", "nodes")...), want: "critical-resource:error long-timeout:info"},
		{},
	},
	"chain-budget": {
		{edit: open, others: three, want: "chain-budget:warning"},
		{others: three, want: "chain-budget:info"},
		{edit: open.and(condition("has(object.spec.priority)")...), others: three, want: "chain-budget:info"},
		{edit: deleting, others: []edit{deleting, deleting, deleting}, want: "chain-budget:warning"},
		{edit: open, others: []edit{three[0], three[1], three[2].and(timeout(3)...)}},
		{edit: open, others: []edit{three[0], three[1].and("Mutating", "Validating"), three[2].and("Mutating", "Validating")}},
	},
	"single-replica": {
		{edit: oneReady, want: "single-replica:warning"},
		{edit: open.and("replicas: 2, ", ""), prepare: offline, want: "single-replica:info"},
		{edit: edit{"replicas: 2, ", ""}, prepare: offline, extra: `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler,
			metadata: {namespace: hook, name: a}, spec: {minReplicas: 2, scaleTargetRef: {kind: Deployment, name: hook}}}`},
	},
	"one-node": {
		{edit: edit{"two", "one"}, want: "one-node:warning"},
		{edit: edit{"two", "one"}, prepare: func(s *Snapshot) { s.nodes = 1 }},
	},
	"no-disruption-budget": {
		{edit: edit{"matchLabels: {app: hook}", "matchLabels: {app: else}"}, want: "no-disruption-budget:warning"},
		{edit: edit{"matchLabels: {app: hook}", ""}},
		{edit: edit{"kind: PodDisruptionBudget", "kind: Else"}, prepare: offline},
	},
	"no-readiness-probe": {
		{edit: edit{"readinessProbe", "livenessProbe"}, want: "no-readiness-probe:warning"},
		{edit: secondContainer.and("{name: d, ", "{name: d, ports: [{containerPort: 443}], "), want: "no-readiness-probe:warning"},
		{
			edit: secondContainer.and("{name: d, ", "{name: d, ports: [{name: w, containerPort: 1}], ",
				"[{port: 443}]", "[{port: 443, targetPort: w}]"),
			want: "no-readiness-probe:warning",
		},
		{edit: secondContainer},
	},
	"no-requests": {{edit: edit{", memory: 1", ""}, want: "no-requests:info"}, {edit: edit{"requests", "limits"}}},
	"no-priority": {{edit: edit{"priorityClassName: high, ", ""}, want: "no-priority:info"}, {}},
}

func TestEachRuleHasItsCasesAndItsNearMisses(t *testing.T) {
	for _, id := range IDs() {
		var triggered, missed bool
		for i, c := range cases[id] {
			var got []string
			for _, f := range c.examine(t).Findings {
				if !strings.HasSuffix(f.Webhook, "hook.example.com") && f.Configuration != "hook" {
					continue
				}
				got = append(got, f.ID+":"+f.Severity.String()+map[bool]string{true: ":now"}[f.Now])
				if f.Evidence == "" || f.Fix == "" {
					t.Errorf("%s has no evidence or no fix", f.ID)
				}
			}
			if strings.Join(got, " ") != c.want {
				t.Errorf("%s, case %d: got %q, want %q", id, i, got, c.want)
			}
			triggered = triggered || strings.Contains(c.want, id)
			missed = missed || c.want == ""
		}
		if !triggered || !missed {
			t.Errorf("%s needs a case that triggers it and one that does not", id)
		}
	}
}

func TestWhatCannotBeReadIsNotCheckedAndNeverPassed(t *testing.T) {
	byLabel := edit{
		"kubernetes.io/metadata.name, operator: NotIn", "exempt, operator: NotIn",
		"{name: hook}}", "{name: hook, labels: {exempt: hook}}}",
	}
	for want, c := range map[Gap]doctorCase{
		{"service-missing", "hook.example.com", "forbidden"}: {
			prepare: func(s *Snapshot) {
				s.services = nil
				s.unread[listing{services, "hook"}] = "forbidden"
			},
		},
		{"self-deadlock", "hook.example.com", "the Deployment is not in the input"}: {
			edit: seesItself.and("kind: Deployment", "kind: Else"), prepare: offline,
		},
		{"system-namespace", "hook.example.com", "it depends on the labels of namespace kube-system: the Namespace is not in the input"}: {
			edit: byLabel, prepare: offline,
		},
		{"chain-budget", "hook.example.com", "it depends on the labels of namespace default: the Namespace is not in the input"}: {
			edit: byLabel.and(open...), others: three, prepare: offline,
		},
	} {
		if report := c.examine(t); len(report.Findings) > 0 || !slices.Contains(report.NotChecked, want) {
			t.Errorf("got %+v, want only gaps, and %+v among them", report, want)
		}
	}
}

func TestTheTableFitsEightyColumnsAndKeepsTextAsText(t *testing.T) {
	for _, all := range cases {
		for _, c := range all {
			c.edit = c.edit.and("hook.example.com", `"hook\e[2J.example.com"`)
			for line := range strings.Lines(c.examine(t).Text(false, 0)) {
				isCommand := strings.Contains(line, "kubectl ") || strings.Contains(line, "--type=")
				if (len(line) > 81 && !isCommand) || strings.Contains(line, "\x1b") {
					t.Errorf("%q", line)
				}
			}
		}
	}
}

func TestTheManualHasOneRowForEachRule(t *testing.T) {
	manual, err := os.ReadFile("../../docs/reference/doctor.md")
	if err != nil {
		t.Fatal(err)
	}
	var documented []string
	for _, heading := range regexp.MustCompile("(?m)^\\| `(.*?)` ").FindAllStringSubmatch(string(manual), -1) {
		documented = append(documented, heading[1])
	}
	if !slices.Equal(documented, IDs()) {
		t.Errorf("the manual has %v, want %v", documented, IDs())
	}
}
