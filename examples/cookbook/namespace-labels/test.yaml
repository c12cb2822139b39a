# yaml-language-server: $schema=../../../config/test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
inputs:
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: payments, tier: test}}}
cases:
- name: only the chosen labels are copied
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop, labels: {app: web}}
    spec:
      containers: [{name: app, image: "app:1"}]
  want:
    outcome: allow
    object:
      metadata:
        labels: {app: web, team: payments, cost-center: null, tier: null}
- name: a namespace with none changes nothing
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: app, image: "app:1"}]
  want: {outcome: allow, unchanged: true}
