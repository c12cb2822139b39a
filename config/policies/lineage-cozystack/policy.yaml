# yaml-language-server: $schema=../../policy.schema.json
# Takes the place of Cozystack's lineage webhook.
apiVersion: graft.sh/v1
kind: Policy
name: lineage-cozystack
match:
- resources: [pods, secrets, services, persistentvolumeclaims, ingresses, workloadmonitors.cozystack.io]
  namespaceSelector:
    matchExpressions:
    - {key: cozystack.io/system, operator: NotIn, values: ["true"]}
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [default]}
  objectSelector:
    matchExpressions: [{key: internal.cozystack.io/managed-by-cozystack, operator: DoesNotExist}]
lookups: [{resource: applicationdefinitions.cozystack.io, optional: true}]
rules:
- name: walk
  lineage:
    through: ["*"]
    hops:
    - {label: helm.toolkit.fluxcd.io/name, resource: helmreleases.helm.toolkit.fluxcd.io}
    stopWhen: &isApplication >-
      owner != null && owner.kind == 'HelmRelease' &&
      'apps.cozystack.io/application.group' in owner.metadata.labels &&
      'apps.cozystack.io/application.kind' in owner.metadata.labels &&
      'apps.cozystack.io/application.name' in owner.metadata.labels &&
      owner.metadata.name.endsWith(owner.metadata.labels['apps.cozystack.io/application.name'])
    labels: false
# If the walk finds no application, the labels that a chart has set stay.
- name: application
  when: *isApplication
  set:
    metadata:
      labels:
        internal.cozystack.io/managed-by-cozystack: "true"
        apps.cozystack.io/application.group: "${owner.metadata.labels['apps.cozystack.io/application.group']}"
        apps.cozystack.io/application.kind: "${owner.metadata.labels['apps.cozystack.io/application.kind']}"
        apps.cozystack.io/application.name: "${owner.metadata.labels['apps.cozystack.io/application.name']}"
        # True if the application's definition includes the object, and does not exclude it.
        internal.cozystack.io/tenantresource: >-
          ${string(cel.bind(kind, string(owner.metadata.labels['apps.cozystack.io/application.kind']),
          cel.bind(name, string(owner.metadata.labels['apps.cozystack.io/application.name']),
          cel.bind(labels, object.metadata.?labels.orValue({}),
          owner.metadata.labels['apps.cozystack.io/application.group'] == 'apps.cozystack.io' &&
          list('applicationdefinitions.cozystack.io', '', 'spec.application.kind', kind).map(definition,
            object.kind == 'Secret' ? definition.spec.?secrets.orValue({}) :
            object.kind == 'Service' ? definition.spec.?services.orValue({}) :
            object.kind == 'Ingress' ? definition.spec.?ingresses.orValue({}) : {}
          ).map(selectors, ['include', 'exclude'].map(part, selectors[?part].orValue([]).exists(selector,
            selector.?matchLabels.orValue({}).all(key, value, labels[?key] == optional.of(value)) &&
            selector.?matchExpressions.orValue([]).all(term, (term.operator in ['In', 'Exists']) ==
              (term.key in labels && (term.operator.contains('Exist') || labels[term.key] in term.values))) &&
            (!has(selector.resourceNames) || selector.resourceNames.exists(template,
              regex.replace(string(template), r'{{-? *(.*?) *-?}}', r'<\1>')
              .replace('<.name>', name).replace('<.kind>', kind.lowerAscii()).replace('<.namespace>', request.namespace)
              .replace('<slice .namespace 7>', request.namespace.substring(math.least(7, size(request.namespace))))
              == object.metadata.?name.orValue('')))
          ))).first() == optional.of([true, false])))))}
---
apiVersion: graft.sh/v1
kind: Policy
name: scheduling-cozystack
lookups: [{resource: schedulingclasses.cozystack.io, optional: true}]
match:
- resources: [pods]
  operations: [CREATE]
  namespaceSelector:
    matchExpressions:
    - {key: cozystack.io/system, operator: NotIn, values: ["true"]}
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [default]}
    - {key: scheduler.cozystack.io/scheduling-class, operator: Exists}
rules:
- name: scheduler
  when: "lookup('schedulingclasses.cozystack.io', '', namespaceObject.metadata.labels['scheduler.cozystack.io/scheduling-class']).hasValue()"
  set:
    metadata:
      annotations:
        scheduler.cozystack.io/scheduling-class: "${namespaceObject.metadata.labels['scheduler.cozystack.io/scheduling-class']}"
    spec:
      schedulerName: cozystack-scheduler
