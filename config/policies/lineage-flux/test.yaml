# yaml-language-server: $schema=../../test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
inputs:
- {apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: shop}}
- {apiVersion: apps/v1, kind: Deployment, metadata: {name: web, labels: {helm.toolkit.fluxcd.io/name: shop}}}
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: web-1
    ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: "", controller: true}]
cases:
- name: a Pod is labelled with the release that installed it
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
        labels: {graft.sh/owner.kind: HelmRelease, graft.sh/owner.name: shop}
