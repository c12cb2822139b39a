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
- name: a budget of its own is no way around the agent
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      containers: [{name: app, image: "app:1"}]
      resources: {}
  want:
    outcome: allow
    object:
      spec:
        initContainers: [{name: tracing-agent}]
- name: nor is kubectl set image
  oldObject:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      initContainers: [{name: tracing-agent, image: "agent:1", restartPolicy: Always}]
      containers: [{name: app, image: "app:1"}]
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      initContainers: [{name: tracing-agent, image: "pause:1", restartPolicy: Always}]
      containers: [{name: app, image: "app:1"}]
  want: {outcome: deny, message: another image}
- name: a namespace with no tier is left alone
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: app, image: "app:1"}]
  want: {outcome: allow, unchanged: true}
