# yaml-language-server: $schema=../../test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
cases:
- name: the service allows an image
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: app, image: "app:1"}]
  calls: {scanner: {allowed: true}}
  want: {outcome: allow}
- name: its reason reaches the requester
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: app, image: "app:1"}]
  calls: {scanner: {allowed: false, reason: known bad}}
  want: {outcome: deny, message: "app:1: known bad"}
- name: an update of the labels does not ask it
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, labels: {a: b}}
    spec:
      containers: [{name: app, image: "app:1"}]
  oldObject:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: app, image: "app:1"}]
  want: {outcome: allow}
- name: it is asked about the image of a volume
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: app, image: "app:1"}]
      volumes: [{name: model, image: {reference: "model:1"}}]
  calls: {scanner: {allowed: false, reason: known bad}}
  want: {outcome: deny, message: "model:1: known bad"}
