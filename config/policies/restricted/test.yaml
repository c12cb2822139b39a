# yaml-language-server: $schema=../../test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
inputs:
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {pod-security.kubernetes.io/enforce: restricted}}}
cases:
- name: a plain Pod meets the profile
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
        securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
        containers: [{securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]
- name: what a Pod says of itself is not contradicted
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      containers: [{name: app, image: "app:1"}]
      securityContext: {runAsUser: 0}
  want:
    outcome: allow
    object:
      spec:
        securityContext: {runAsNonRoot: null}
    warnings: [runs as root]
- name: a namespace that does not enforce it is left alone
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: app, image: "app:1"}]
  want: {outcome: allow, unchanged: true}
