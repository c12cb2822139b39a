# yaml-language-server: $schema=../../../config/test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
cases:
- name: the region moves into the path
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: a, image: "eu.gcr.io/acme/api:2"}, {name: b, image: "redis:7"}]
  want:
    outcome: allow
    object:
      spec:
        containers: [{image: "registry.example/gcr-eu/acme/api:2"}, {image: "redis:7"}]
