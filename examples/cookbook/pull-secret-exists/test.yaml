# yaml-language-server: $schema=../../../config/test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
inputs:
- {apiVersion: v1, kind: Secret, metadata: {name: pull}}
cases:
- name: one that exists is allowed
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      imagePullSecrets: [{name: pull}]
      containers: [{name: app, image: "app:1"}]
  want: {outcome: allow}
- name: a misspelt one is refused
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      imagePullSecrets: [{name: pul}]
      containers: [{name: app, image: "app:1"}]
  want: {outcome: deny, message: pul does not exist}
