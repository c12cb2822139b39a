# yaml-language-server: $schema=../../policy.schema.json
# Lineage in the style of Cozystack. Its tenantresource label is not reproduced.
apiVersion: graft.sh/v1
kind: Policy
name: lineage-cozystack
match:
- resources: [pods, secrets, services, persistentvolumeclaims, ingresses, workloadmonitors.cozystack.io]
rules:
- name: application
  lineage:
    hops:
    - {label: helm.toolkit.fluxcd.io/name, resource: helmreleases.helm.toolkit.fluxcd.io}
    stopWhen: >-
      owner.kind == 'HelmRelease' &&
      'apps.cozystack.io/application.group' in owner.metadata.labels &&
      'apps.cozystack.io/application.kind' in owner.metadata.labels &&
      'apps.cozystack.io/application.name' in owner.metadata.labels
    # The walk can also end at an owner that is no application, yet has some of these.
    labels:
      apps.cozystack.io/application.group: >-
        ${owner.kind == 'HelmRelease' &&
        'apps.cozystack.io/application.kind' in owner.metadata.labels &&
        'apps.cozystack.io/application.name' in owner.metadata.labels ?
        owner.metadata.labels[?'apps.cozystack.io/application.group'] : optional.none()}
      apps.cozystack.io/application.kind: >-
        ${owner.kind == 'HelmRelease' &&
        'apps.cozystack.io/application.group' in owner.metadata.labels &&
        'apps.cozystack.io/application.name' in owner.metadata.labels ?
        owner.metadata.labels[?'apps.cozystack.io/application.kind'] : optional.none()}
      apps.cozystack.io/application.name: >-
        ${owner.kind == 'HelmRelease' &&
        'apps.cozystack.io/application.group' in owner.metadata.labels &&
        'apps.cozystack.io/application.kind' in owner.metadata.labels ?
        owner.metadata.labels[?'apps.cozystack.io/application.name'] : optional.none()}
      internal.cozystack.io/managed-by-cozystack: >-
        ${owner.kind == 'HelmRelease' &&
        'apps.cozystack.io/application.group' in owner.metadata.labels &&
        'apps.cozystack.io/application.kind' in owner.metadata.labels ?
        owner.metadata.labels[?'apps.cozystack.io/application.name'].optMap(name, 'true') : optional.none()}
---
# A policy of its own, so that lineage works where SchedulingClass is not installed.
apiVersion: graft.sh/v1
kind: Policy
name: scheduling-cozystack
lookups: [schedulingclasses.cozystack.io]
match:
- resources: [pods]
  operations: [CREATE]
  namespaceSelector:
    matchExpressions: [{key: scheduler.cozystack.io/scheduling-class, operator: Exists}]
rules:
- name: scheduler
  when: "lookup('schedulingclasses.cozystack.io', '', namespaceObject.metadata.labels['scheduler.cozystack.io/scheduling-class']).hasValue()"
  set:
    metadata:
      annotations:
        scheduler.cozystack.io/scheduling-class: "${namespaceObject.metadata.labels['scheduler.cozystack.io/scheduling-class']}"
    spec:
      schedulerName: cozystack-scheduler
