# yaml-language-server: $schema=../../test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
cases:
- name: only the missing requests are filled in
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: app, image: "app:1", resources: {requests: {cpu: 2}}}]
  want:
    outcome: allow
    object:
      spec:
        containers: [{resources: {requests: {cpu: 2, memory: 64Mi}}}]
