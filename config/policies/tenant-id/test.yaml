# yaml-language-server: $schema=../../test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
inputs:
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tenant: acme}}}
cases:
- name: a container cannot choose its tenant
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      containers: [{name: app, image: "app:1", env: [{name: TENANT_ID, value: other}]}]
  want:
    outcome: allow
    object:
      spec:
        containers: [{env: [{name: TENANT_ID, value: acme}]}]
- name: a namespace with no tenant is left alone
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: app, image: "app:1"}]
  want: {outcome: allow, unchanged: true}
