# yaml-language-server: $schema=../../../config/test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
cases:
- name: it holds through its last day
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: legacy}
    spec:
      containers: [{name: app, image: "app:latest"}]
  now: 2027-03-31T23:59:59Z
  want: {outcome: allow}
- name: it has ended on the next
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: legacy}
    spec:
      containers: [{name: app, image: "app:latest"}]
  now: 2027-04-01
  want: {outcome: deny, message: pin the image}
- name: another namespace never had it
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      containers: [{name: app, image: "app:latest"}]
  now: 2027-03-25
  want: {outcome: deny}
