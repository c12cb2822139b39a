# yaml-language-server: $schema=../../test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
inputs:
- {apiVersion: v1, kind: Namespace, metadata: {name: tenant-shop, labels: {scheduler.cozystack.io/scheduling-class: fast}}}
- {apiVersion: v1, kind: Namespace, metadata: {name: cozy-system, labels: {cozystack.io/system: "true", scheduler.cozystack.io/scheduling-class: fast}}}
- {apiVersion: cozystack.io/v1alpha1, kind: SchedulingClass, metadata: {name: fast}}
- apiVersion: cozystack.io/v1alpha1
  kind: ApplicationDefinition
  metadata: {name: redis}
  spec:
    application: {kind: Redis}
    secrets:
      exclude:
      - matchLabels: {sensitive: "true"}
      include:
      - resourceNames: ["{{ .unclosed", "{{ .unknown }}", "{{ .kind }}-{{.name}}-auth", "{{ slice .namespace 7 }}-key", literal]
      - resourceNames: []
      - {matchLabels: {app: both}, resourceNames: [both]}
      - matchExpressions: [{key: role, operator: In, values: [primary, replica]}, {key: hidden, operator: DoesNotExist}]
- apiVersion: helm.toolkit.fluxcd.io/v2
  kind: HelmRelease
  metadata:
    name: redis-cache
    namespace: tenant-shop
    labels:
      apps.cozystack.io/application.group: apps.cozystack.io
      apps.cozystack.io/application.kind: Redis
      apps.cozystack.io/application.name: cache
- {apiVersion: operator.example/v1, kind: Failover, metadata: {name: cache, namespace: tenant-shop, labels: {helm.toolkit.fluxcd.io/name: redis-cache}}}
cases:
- name: the walk goes through an operator's kind, and the namespace's class chooses the scheduler
  object:
    apiVersion: v1
    kind: Pod
    metadata:
      name: cache-0
      namespace: tenant-shop
      ownerReferences: [{apiVersion: operator.example/v1, kind: Failover, name: cache, uid: "", controller: true}]
    spec:
      containers: [{name: app, image: "app:1"}]
  want:
    outcome: allow
    object:
      metadata:
        labels:
          apps.cozystack.io/application.kind: Redis
          apps.cozystack.io/application.name: cache
          internal.cozystack.io/managed-by-cozystack: "true"
          internal.cozystack.io/tenantresource: "false"
      spec: {schedulerName: cozystack-scheduler}
- name: a system namespace is left out
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: cozy-system}
    spec:
      containers: [{name: app, image: "app:1"}]
  want: {outcome: allow, unchanged: true}
- name: with no application, the labels of a chart stay
  object: {apiVersion: v1, kind: Secret, metadata: {namespace: tenant-shop, name: a, labels: {apps.cozystack.io/application.name: own}}}
  want: {outcome: allow, unchanged: true}
- name: a name from a template is a tenant resource
  object: {apiVersion: v1, kind: Secret, metadata: {namespace: tenant-shop, name: redis-cache-auth, labels: {helm.toolkit.fluxcd.io/name: redis-cache}}}
  want: {outcome: allow, object: {metadata: {labels: {internal.cozystack.io/tenantresource: "true"}}}}
- name: so is one from the namespace
  object: {apiVersion: v1, kind: Secret, metadata: {namespace: tenant-shop, name: shop-key, labels: {helm.toolkit.fluxcd.io/name: redis-cache}}}
  want: {outcome: allow, object: {metadata: {labels: {internal.cozystack.io/tenantresource: "true"}}}}
- name: so is a plain name, after templates that are broken
  object: {apiVersion: v1, kind: Secret, metadata: {namespace: tenant-shop, name: literal, labels: {helm.toolkit.fluxcd.io/name: redis-cache}}}
  want: {outcome: allow, object: {metadata: {labels: {internal.cozystack.io/tenantresource: "true"}}}}
- name: an empty list of names includes none
  object: {apiVersion: v1, kind: Secret, metadata: {namespace: tenant-shop, name: other, labels: {helm.toolkit.fluxcd.io/name: redis-cache}}}
  want: {outcome: allow, object: {metadata: {labels: {internal.cozystack.io/tenantresource: "false"}}}}
- name: a selector needs both its labels and its names
  object: {apiVersion: v1, kind: Secret, metadata: {namespace: tenant-shop, name: both, labels: {helm.toolkit.fluxcd.io/name: redis-cache, app: both}}}
  want: {outcome: allow, object: {metadata: {labels: {internal.cozystack.io/tenantresource: "true"}}}}
- name: its name is not enough
  object: {apiVersion: v1, kind: Secret, metadata: {namespace: tenant-shop, name: both, labels: {helm.toolkit.fluxcd.io/name: redis-cache}}}
  want: {outcome: allow, object: {metadata: {labels: {internal.cozystack.io/tenantresource: "false"}}}}
- name: nor are its labels
  object: {apiVersion: v1, kind: Secret, metadata: {namespace: tenant-shop, name: other, labels: {helm.toolkit.fluxcd.io/name: redis-cache, app: both}}}
  want: {outcome: allow, object: {metadata: {labels: {internal.cozystack.io/tenantresource: "false"}}}}
- name: with no names, the labels decide
  object: {apiVersion: v1, kind: Secret, metadata: {namespace: tenant-shop, name: other, labels: {helm.toolkit.fluxcd.io/name: redis-cache, role: replica}}}
  want: {outcome: allow, object: {metadata: {labels: {internal.cozystack.io/tenantresource: "true"}}}}
- name: every term must hold
  object: {apiVersion: v1, kind: Secret, metadata: {namespace: tenant-shop, name: other, labels: {helm.toolkit.fluxcd.io/name: redis-cache, role: replica, hidden: x}}}
  want: {outcome: allow, object: {metadata: {labels: {internal.cozystack.io/tenantresource: "false"}}}}
- name: exclude wins
  object: {apiVersion: v1, kind: Secret, metadata: {namespace: tenant-shop, name: literal, labels: {helm.toolkit.fluxcd.io/name: redis-cache, sensitive: "true"}}}
  want: {outcome: allow, object: {metadata: {labels: {internal.cozystack.io/tenantresource: "false"}}}}
- name: a kind that the definition leaves out is none
  object: {apiVersion: v1, kind: Service, metadata: {namespace: tenant-shop, name: literal, labels: {helm.toolkit.fluxcd.io/name: redis-cache}}}
  want: {outcome: allow, object: {metadata: {labels: {internal.cozystack.io/tenantresource: "false"}}}}
