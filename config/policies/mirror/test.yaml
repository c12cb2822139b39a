# yaml-language-server: $schema=../../test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
cases:
- name: images come from the mirror, with its pull secret
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: a, image: "redis:7"}, {name: b, image: "quay.example/tool:1"}]
  want:
    outcome: allow
    object:
      spec:
        imagePullSecrets: [{name: mirror-pull}]
        containers:
        - image: registry.example:5000/hub/library/redis:7
        - image: registry.example:5000/other/quay.example/tool:1
- name: an image at the mirror's own host needs no mirror
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: a, image: "registry.example:5000/team/app:1"}]
  want:
    outcome: allow
    object:
      spec:
        containers: [{image: "registry.example:5000/team/app:1"}]
