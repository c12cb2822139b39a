# Generated from config/policies by make docs. Do not edit.
baseline:
  policy: |
    apiVersion: graft.sh/v1
    kind: Policy
    name: baseline
    match:
    - resources: [pods]
    rules:
    - name: requests
      each: containers
      # A debug container cannot have resources.
      when: "request.?subResource.orValue('') != 'ephemeralcontainers'"
      require: >-
        ['cpu', 'memory'].all(r, r in container.?resources.?requests.orValue({}) ||
        r in object.spec.?resources.?requests.orValue({}) || r in object.spec.?resources.?limits.orValue({}))
      message: "${container.name}: request cpu and memory"
    - name: no-latest
      each: containers
      require: "image(container.image).digest != '' || !(image(container.image).tag in ['', 'latest'])"
      message: "${container.name}: pin the image to a version"
    - name: pull-policy
      each: containers
      require: "container.imagePullPolicy != 'Never'"
      message: "${container.name}: imagePullPolicy must not be Never"
    - name: image-volumes
      each: spec.volumes
      when: "has(item.image)"
      require: >-
        item.image.?pullPolicy.orValue('') != 'Never' && [image(item.image.?reference.orValue(''))].all(name,
        name.digest != '' || !(name.tag in ['', 'latest']))
      message: "volume ${item.name}: pin the image to a version, and let it be pulled"
    - name: not-privileged
      each: containers
      require: "!container.?securityContext.?privileged.orValue(false)"
      message: "${container.name}: must not be privileged"
company-network:
  policy: |
    apiVersion: graft.sh/v1
    kind: Policy
    name: company-network
    match:
    - resources: [pods]
      operations: [CREATE]
      namespaceSelector: {matchLabels: {company-network: "true"}}
    copies: [configmaps/company-ca]
    rules:
    - name: volume
      default:
        spec:
          volumes: [{name: company-ca, configMap: {name: company-ca}}]
    - name: containers
      each: containers
      default:
        volumeMounts: [{name: company-ca, mountPath: /etc/company-ca, readOnly: true}]
        env:
        - {name: SSL_CERT_FILE, value: /etc/company-ca/ca.crt}
        # Some programs, such as curl, read these only in small letters.
        - {name: HTTP_PROXY, value: &proxy "http://proxy.corp.example:3128"}
        - {name: http_proxy, value: $(HTTP_PROXY)}
        - {name: HTTPS_PROXY, value: *proxy}
        - {name: https_proxy, value: $(HTTPS_PROXY)}
        - {name: NO_PROXY, value: localhost}
        - {name: no_proxy, value: $(NO_PROXY)}
    - name: direct
      each: containers
      separator: ","
      append:
        env:
        # The kubelet fills in the address of the API server. The ranges are all the private ones.
        - name: NO_PROXY
          value: &direct "localhost,127.0.0.1,.svc,.cluster.local,$(KUBERNETES_SERVICE_HOST),10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,100.64.0.0/10,fc00::/7"
        - {name: no_proxy, value: *direct}
  rules:
  - apiGroups:
    - ""
    resourceNames:
    - company-ca
    resources:
    - configmaps
    verbs:
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - ""
    resourceNames:
    - graft-copy-trial
    resources:
    - configmaps
    verbs:
    - create
    - patch
default-requests:
  policy: |
    apiVersion: graft.sh/v1
    kind: Policy
    name: default-requests
    match:
    - resources: [pods]
      operations: [CREATE]
    rules:
    - name: requests
      each: containers
      default:
        resources:
          requests: {cpu: 50m, memory: 64Mi}
image-check:
  policy: |
    apiVersion: graft.sh/v1
    kind: Policy
    name: image-check
    calls:
      scanner:
        url: https://scanner.corp.example/v1/check
        tokenSecret: image-check
        timeout: 2s
        cacheFor: 5m
    match:
    - resources: [pods]
    rules:
    - name: allowed
      each: containers
      # An update that leaves the image alone need not wait for the service.
      when: >-
        oldObject == null || !['containers', 'initContainers', 'ephemeralContainers'].exists(list,
        oldObject.spec[?list].orValue([]).exists(old, old.name == container.name && old.image == container.image))
      require: "call('scanner', {'image': container.image}).allowed"
      message: "${container.image}: ${call('scanner', {'image': container.image}).?reason.orValue('not allowed')}"
    - name: volumes
      each: spec.volumes
      when: "oldObject == null && has(item.image)"
      require: "call('scanner', {'image': item.image.reference}).allowed"
      message: "${item.image.reference}: ${call('scanner', {'image': item.image.reference}).?reason.orValue('not allowed')}"
lineage:
  policy: |
    apiVersion: graft.sh/v1
    kind: Policy
    name: lineage
    match:
    - resources: [pods, secrets, services, persistentvolumeclaims, ingresses]
    rules:
    - name: owner
      lineage: {}
lineage-cozystack:
  policy: |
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
  rules:
  - apiGroups:
    - cozystack.io
    resources:
    - applicationdefinitions
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - helm.toolkit.fluxcd.io
    resources:
    - helmreleases
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - ""
    - networking.k8s.io
    resources:
    - ingresses
    - persistentvolumeclaims
    verbs:
    - get
  - apiGroups:
    - acme.cert-manager.io
    - addons.cluster.x-k8s.io
    - apps.foundationdb.org
    - bootstrap.cluster.x-k8s.io
    - cdi.kubevirt.io
    - cert-manager.io
    - clickhouse-keeper.altinity.com
    - clickhouse.altinity.com
    - cluster.x-k8s.io
    - controlplane.cluster.x-k8s.io
    - core.strimzi.io
    - cozystack.io
    - databases.spotahome.com
    - etcd-operator.cozystack.io
    - external-secrets.io
    - gateway.networking.k8s.io
    - grafana.integreatly.org
    - infrastructure.cluster.x-k8s.io
    - k8s.mariadb.com
    - kafka.strimzi.io
    - kamaji.clastix.io
    - kubevirt.io
    - monitoring.coreos.com
    - objectstorage.k8s.io
    - opensearch.opster.io
    - operator.victoriametrics.com
    - postgresql.cnpg.io
    - psmdb.percona.com
    - rabbitmq.com
    resources:
    - '*'
    verbs:
    - get
  - apiGroups:
    - cozystack.io
    resources:
    - schedulingclasses
    verbs:
    - get
    - list
    - watch
lineage-flux:
  policy: |
    apiVersion: graft.sh/v1
    kind: Policy
    name: lineage-flux
    match:
    - resources: [pods, secrets, services, persistentvolumeclaims, ingresses]
    rules:
    - name: owner
      lineage:
        hops:
        - {label: helm.toolkit.fluxcd.io/name, resource: helmreleases.helm.toolkit.fluxcd.io}
  rules:
  - apiGroups:
    - helm.toolkit.fluxcd.io
    resources:
    - helmreleases
    verbs:
    - get
    - list
    - watch
mirror:
  policy: |
    apiVersion: graft.sh/v1
    kind: Policy
    name: mirror
    match:
    - resources: [pods]
    copies: [secrets/mirror-pull]
    rules:
    - name: images
      record: true
      images:
        docker.io: "registry.example:5000/hub"
        "*": "registry.example:5000/other"
    - name: pull-secret
      default:
        spec:
          imagePullSecrets: [{name: mirror-pull}]
  rules:
  - apiGroups:
    - ""
    resourceNames:
    - mirror-pull
    resources:
    - secrets
    verbs:
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - ""
    resourceNames:
    - graft-copy-trial
    resources:
    - secrets
    verbs:
    - create
    - patch
restricted:
  policy: |
    apiVersion: graft.sh/v1
    kind: Policy
    name: restricted
    match:
    - resources: [pods]
      operations: [CREATE]
      namespaceSelector: {matchLabels: {pod-security.kubernetes.io/enforce: restricted}}
    rules:
    - name: pod
      default:
        spec:
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
    - name: containers
      each: containers
      default:
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
tenant-id:
  policy: |
    apiVersion: graft.sh/v1
    kind: Policy
    name: tenant-id
    match:
    - resources: [pods]
      operations: [CREATE]
      namespaceSelector:
        matchExpressions: [{key: tenant, operator: Exists}]
    rules:
    - name: variable
      each: containers
      set:
        env: [{name: TENANT_ID, value: "${namespaceObject.metadata.labels.tenant}"}]
tracing:
  policy: |
    apiVersion: graft.sh/v1
    kind: Policy
    name: tracing
    match:
    # An update could otherwise replace the agent's image.
    - resources: [pods]
      operations: [CREATE, UPDATE]
      namespaceSelector: {matchLabels: {tier: production}}
      failurePolicy: Fail
    - resources: [pods]
      operations: [CREATE]
      namespaceSelector: {matchLabels: {tier: test}}
      failurePolicy: Ignore
    rules:
    - name: agent
      sidecar:
        container:
          name: tracing-agent
          image: registry.example/tracing-agent:1.0
          # Unless its requests equal its limits, it would end a Pod's Guaranteed quality of service.
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {cpu: 50m, memory: 64Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
    - name: endpoint
      when: "object.spec.?initContainers.orValue([]).exists(c, c.name == 'tracing-agent')"
      each: spec.containers
      default:
        env: [{name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://localhost:4317"}]
