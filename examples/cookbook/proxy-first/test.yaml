# yaml-language-server: $schema=../../../config/test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
cases:
- name: the proxy goes before the init containers
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      initContainers: [{name: migrate, image: "app:1"}]
      containers: [{name: app, image: "app:1"}]
  want:
    outcome: allow
    object:
      spec:
        initContainers: [{name: proxy, restartPolicy: Always}, {name: migrate}]
- name: another image cannot stand in for the proxy
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: proxy, image: "own:1"}]
  want: {outcome: deny, message: needs the container name}
