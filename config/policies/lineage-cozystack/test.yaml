# yaml-language-server: $schema=../../test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
inputs:
- apiVersion: helm.toolkit.fluxcd.io/v2
  kind: HelmRelease
  metadata:
    name: shop
    labels:
      apps.cozystack.io/application.group: apps.cozystack.io
      apps.cozystack.io/application.kind: Redis
      apps.cozystack.io/application.name: cache
- {apiVersion: apps/v1, kind: Deployment, metadata: {name: web, labels: {helm.toolkit.fluxcd.io/name: shop}}}
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: web-1
    ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: "", controller: true}]
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {scheduler.cozystack.io/scheduling-class: fast}}}
- {apiVersion: cozystack.io/v1, kind: SchedulingClass, metadata: {name: fast}}
cases:
- name: a Pod is labelled with its application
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
        labels: {apps.cozystack.io/application.kind: Redis, apps.cozystack.io/application.name: cache}
- name: a namespace's scheduling class chooses the scheduler
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      containers: [{name: app, image: "app:1"}]
  want:
    outcome: allow
    object:
      spec: {schedulerName: cozystack-scheduler}
