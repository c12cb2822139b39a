# yaml-language-server: $schema=../../../config/test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
cases:
- name: others are refused
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: app, image: "app:1", securityContext: {privileged: true}}]
  groups: [developers]
  want: {outcome: deny, message: must not be privileged}
- name: the group is exempt
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: app, image: "app:1", securityContext: {privileged: true}}]
  groups: [sre]
  want: {outcome: allow}
