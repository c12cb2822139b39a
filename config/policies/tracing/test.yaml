# yaml-language-server: $schema=../../test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
inputs:
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tier: production}}}
cases:
- name: a Pod in production gets the agent and its address
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      containers: [{name: app, image: "app:1"}]
  want:
    outcome: allow
    object:
      spec:
        initContainers: [{name: tracing-agent}]
        containers: [{env: [{name: OTEL_EXPORTER_OTLP_ENDPOINT}]}]
- name: a Pod with a budget of its own gets neither
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      containers: [{name: app, image: "app:1"}]
      resources: {limits: {memory: 1Gi}}
  want: {outcome: allow, unchanged: true}
- name: a namespace with no tier is left alone
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: app, image: "app:1"}]
  want: {outcome: allow, unchanged: true}
