# yaml-language-server: $schema=../../test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
inputs:
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {approved: "true"}}}
- {apiVersion: v1, kind: Secret, metadata: {namespace: shop, name: pull}}
cases:
- name: a sound Pod is allowed
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      imagePullSecrets: [{name: pull}]
      containers: [{name: app, image: "app:1", resources: {requests: {cpu: 1, memory: 1Gi}}}]
  want: {outcome: allow, warnings: []}
- name: requests are required
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      imagePullSecrets: [{name: pull}]
      containers: [{name: app, image: "app:1"}]
  want: {outcome: deny, message: request cpu and memory}
- name: an image needs a version
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      imagePullSecrets: [{name: pull}]
      containers: [{name: app, image: app, resources: {requests: {cpu: 1, memory: 1Gi}}}]
  want: {outcome: deny, message: pin the image}
- name: an image must be pulled
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      imagePullSecrets: [{name: pull}]
      containers: [{name: app, image: "app:1", imagePullPolicy: Never, resources: {requests: {cpu: 1, memory: 1Gi}}}]
  want: {outcome: deny, message: must not be Never}
- name: no container is privileged
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      imagePullSecrets: [{name: pull}]
      containers: [{name: app, image: "app:1", securityContext: {privileged: true}, resources: {requests: {cpu: 1, memory: 1Gi}}}]
  want: {outcome: deny, message: must not be privileged}
- name: the pull secret must exist
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      imagePullSecrets: [{name: absent}]
      containers: [{name: app, image: "app:1", resources: {requests: {cpu: 1, memory: 1Gi}}}]
  want: {outcome: deny, message: absent does not exist}
- name: the namespace must be approved
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      imagePullSecrets: [{name: pull}]
      containers: [{name: app, image: "app:1", resources: {requests: {cpu: 1, memory: 1Gi}}}]
  want: {outcome: deny, message: lacks the label approved=true}
