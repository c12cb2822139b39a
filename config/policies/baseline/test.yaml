# yaml-language-server: $schema=../../test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
cases:
- name: a sound Pod is allowed
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      containers: [{name: app, image: "app:1", resources: {requests: {cpu: 1, memory: 1Gi}}}]
  want: {outcome: allow, warnings: []}
- name: requests are required
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      containers: [{name: app, image: "app:1"}]
  want: {outcome: deny, message: request cpu and memory}
- name: an image needs a version
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      containers: [{name: app, image: app, resources: {requests: {cpu: 1, memory: 1Gi}}}]
  want: {outcome: deny, message: pin the image}
- name: an image must be pulled
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      containers: [{name: app, image: "app:1", imagePullPolicy: Never, resources: {requests: {cpu: 1, memory: 1Gi}}}]
  want: {outcome: deny, message: must not be Never}
- name: no container is privileged
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      containers: [{name: app, image: "app:1", securityContext: {privileged: true}, resources: {requests: {cpu: 1, memory: 1Gi}}}]
  want: {outcome: deny, message: must not be privileged}
- name: the image of a volume needs a version too
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      containers: [{name: app, image: "app:1", resources: {requests: {cpu: 1, memory: 1Gi}}}]
      volumes: [{name: model, image: {reference: model}}]
  want: {outcome: deny, message: "volume model: pin the image"}
