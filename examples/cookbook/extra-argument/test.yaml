# yaml-language-server: $schema=../../../config/test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
cases:
- name: the argument is added once
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers:
      - {name: a, image: "app:1", args: [serve]}
      - {name: b, image: "app:1", args: [--trace, serve]}
      - {name: c, image: "app:1"}
  want:
    outcome: allow
    object:
      spec:
        containers: [{args: [serve, --trace]}, {args: [--trace, serve]}, {args: null}]
