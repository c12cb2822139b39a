# yaml-language-server: $schema=../../../config/test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
inputs:
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {approved: "true"}}}
cases:
- name: an approved namespace runs Pods
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      containers: [{name: app, image: "app:1"}]
  want: {outcome: allow}
- name: no other does
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: app, image: "app:1"}]
  want: {outcome: deny, message: lacks the label approved=true}
