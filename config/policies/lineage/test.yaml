# yaml-language-server: $schema=../../test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
inputs:
- {apiVersion: apps/v1, kind: Deployment, metadata: {name: web}}
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: web-1
    ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: "", controller: true}]
cases:
- name: a Pod is labelled with its Deployment
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web-1-a, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-1, uid: "", controller: true}]}
    spec:
      containers: [{name: app, image: "app:1"}]
  want:
    outcome: allow
    object:
      metadata:
        labels: {graft.sh/owner.kind: Deployment, graft.sh/owner.name: web}
- name: a forged label is removed
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, labels: {graft.sh/owner.name: forged}}
    spec:
      containers: [{name: app, image: "app:1"}]
  want:
    outcome: allow
    object:
      metadata:
        labels: {graft.sh/owner.name: null}
