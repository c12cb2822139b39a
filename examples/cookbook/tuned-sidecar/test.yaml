# yaml-language-server: $schema=../../../config/test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
cases:
- name: a plain Pod gets the usual settings
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: app, image: "app:1"}]
  want:
    outcome: allow
    object:
      spec:
        initContainers: [{args: [--level=info], resources: {requests: {memory: 32Mi}}}]
- name: annotations change them
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, annotations: {logs.example/level: debug, logs.example/memory: 1Gi}}
    spec:
      containers: [{name: app, image: "app:1"}]
  want:
    outcome: allow
    object:
      spec:
        initContainers: [{args: [--level=debug], resources: {requests: {memory: 1Gi}}}]
- name: a Pod can opt out
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, annotations: {logs.example/inject: "false"}}
    spec:
      containers: [{name: app, image: "app:1"}]
  want: {outcome: allow, unchanged: true}
- name: a memory that is no quantity is a fault
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, annotations: {logs.example/memory: lots}}
    spec:
      containers: [{name: app, image: "app:1"}]
  want: {outcome: fault, message: is not a quantity}
