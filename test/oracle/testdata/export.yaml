# Policies that must do the same exported. They have what no drawn case has: expressions, and require.
match: [{resources: [pods]}]
exempt: [{objectSelector: {matchLabels: {exempt: "yes"}}, rules: [tag]}, {users: ["system:*"], groups: [nobody]}]
variables: [{name: team, expression: "object.metadata.?labels.?team.orValue('none')"}]
rules:
- name: tag
  each: containers
  require: "!(image(container.image).tag in ['', 'latest'])"
  message: "${container.name} of ${variables.team}: it's \"${image(container.image).repository}\", not $${tag}"
- {name: unprivileged, each: containers, require: "!container.?securityContext.?privileged.orValue(false)"}
- {name: team, require: "variables.team != 'none'", action: Warn}
- {name: small, each: containers, require: "quantity(container.?resources.?limits.?cpu.orValue('0')).isLessThan(quantity('2'))", message: too large}
---
match: [{resources: [pods], objectSelector: {matchExpressions: [{key: edited, operator: Exists}]}}]
rules: [{name: selected, require: "has(object.spec.hostname)"}]
---
match: [{resources: [pods], operations: [CREATE, UPDATE, DELETE]}]
when: "namespaceObject.metadata.labels.tier == 'production'"
rules:
- {name: fails, when: "request.operation != 'DELETE'", require: "object.metadata.labels.app != ''"}
- {name: kept, when: "request.operation == 'DELETE'", require: "oldObject.metadata.labels.app != 'plain'"}
- {name: debug, each: "spec.containers[name=app].env", require: "item.name != 'DEBUG'", message: "${item.value}"}
---
match: [{resources: [pods], operations: [CREATE], failurePolicy: Ignore}]
rules:
- {name: refuses, require: "size(object.spec.containers) == 1"}
- {name: fails, each: spec.containers, require: "item.args != []", action: Warn}
---
match: [{resources: [pods]}]
mode: Warn
rules:
- {name: one, require: "size(object.spec.containers) == 1"}
- {name: label, set: {metadata: {labels: {a: b}}}}
---
match: [{resources: [configmaps]}]
rules:
- {name: clean, remove: ["metadata.labels[\"old/*\"]"]}
- {name: note, set: {metadata: {annotations: {"corp.example/a-b": "' + \"x\" + '\\ $${HOME} ${request.operation}\n"}}}}
- {name: owner, default: {metadata: {labels: {owner: "${namespaceObject.metadata.labels.tenant}", none: "${object.data.?b}", "yes": "no"}}}}
- {name: copy, when: "'owner' in object.metadata.labels", set: {metadata: {labels: {again: "${object.metadata.labels.owner}"}}}}
- {name: fixed, when: "oldObject != null", require: "object.metadata.labels.?edited == oldObject.metadata.labels.?edited"}
---
match: [{resources: [pods]}]
rules:
- name: images
  images: {docker.io: mirror.example/hub, quay.example/team: "bare.example", "*": "mirror.example:5000/other"}
  keep: [auto, "registry.k8s.io/*", "app:1", ghcr.example, quay.example/teams]
  pins:
    redis:7: sha256:bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb
    redis:6: sha256:cccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccc
    redis: sha256:dddddddddddddddddddddddddddddddddddddddddddddddddddddddddddddddd
  record: true
---
match: [{resources: [pods]}]
rules:
- {name: some, each: containers, when: "container.name != 'b'", images: {docker.io: mirror.example/hub}}
- {name: pool, default: {spec: {tolerations: [{key: pool, value: batch, effect: NoSchedule}]}}}
---
match: [{resources: [pods], operations: [CREATE], failurePolicy: Ignore}]
variables: [{name: size, expression: "object.metadata.?annotations.?size.orValue('32Mi')"}]
rules:
- {name: label, set: {metadata: {labels: {tuned: "${size(object.spec.?volumes.orValue([])) > 1}"}}}}
- name: shipper
  first: true
  sidecar:
    native: false
    container:
      name: shipper
      image: "shipper:${object.metadata.?labels.?team.orValue('1')}"
      ports: [{containerPort: 8999}, {containerPort: 9000}, {containerPort: 9001}]
      env: [{name: LEVEL, value: "${object.metadata.?annotations.?level}"}]
      resources: {requests: {cpu: 50m, memory: "${variables.size}"}}
      lifecycle: {preStop: {sleep: {seconds: 10}}}
- {name: second, first: true, sidecar: {container: {name: second, image: "a:1", volumeMounts: [{name: data, mountPath: /data}]}}}
---
match: [{resources: [pods]}]
rules:
- name: agent
  when: "!has(object.spec.hostname)"
  sidecar:
    container: {name: agent, image: "agent:1", volumeMounts: [{name: data, mountPath: /data}]}
    volumes: [{name: data, emptyDir: {sizeLimit: 1Gi}}]
---
match: [{resources: [pods]}]
rules:
- name: order
  each: containers
  set:
    env: [{name: HOST, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}, {name: ENDPOINT, value: "http://$(HOST)"}, {name: DEBUG, value: "0"}]
    resources: {limits: {cpu: 10m}}
---
match: [{resources: [pods]}]
rules:
- name: java
  each: spec.containers
  append:
    args: [--config, b.yaml, --fast, "--name=${item.name}"]
    env: [{name: JAVA_TOOL_OPTIONS, value: "-ea -javaagent:/agent.jar"}]
- {name: path, each: spec.containers, separator: ":", first: true, append: {env: [{name: PATH, value: "/opt/bin:/usr/bin"}]}}
---
match: [{resources: [pods]}]
rules:
- {name: clean, remove: ["spec.containers[*].env[name=DEBUG]", "spec.containers[name=app].args", metadata.annotations.size]}
- {name: init, each: spec.initContainers, when: "item.name == 'migrate'", remove: ["."]}
- {name: token, set: {spec: {automountServiceAccountToken: false, priorityClassName: urgent}}}
---
match: [{resources: [pods], operations: [CREATE]}]
rules:
- name: copy
  default:
    spec:
      volumes: [{name: agent, emptyDir: {}}]
      initContainers: [{name: copy, image: "agent:1", livenessProbe: {exec: {command: [up]}}}]
- {name: mount, each: spec.containers, set: {volumeMounts: [{name: agent, mountPath: /etc/company-ca}]}}
---
# On an UPDATE, a rule that could only restore the spec is skipped where it fails.
match: [{resources: [pods]}]
variables: [{name: app, expression: "object.metadata.labels['app']"}]
rules:
- name: agent
  when: "request.operation == 'CREATE' ? true : object.metadata.labels.edited.matches('^y') || !has(oldObject.metadata.labels.team)"
  sidecar: {container: {name: agent, image: "agent:${object.metadata.labels.app}"}}
- name: tenant
  each: containers
  when: "has(container.args) && container.args[0] != '' || container.?ports.orValue([]).all(e, e.name != 'x')"
  set: {env: [{name: TENANT, value: "${namespaceObject.metadata.labels.tenant}-${variables.app}"}]}
---
match: [{resources: [pods], operations: [UPDATE]}]
rules:
- {name: size, each: containers, default: {resources: {limits: {memory: "${object.metadata.labels.app}"}}}}
- {name: node, default: {spec: {nodeSelector: {pool: "${object.metadata.labels.missing}"}}}}
---
match: [{resources: [pods], operations: [UPDATE]}]
rules: [{name: image, each: containers, when: "container.image.endsWith(':latest') && container.workingDir != ''", set: {image: "pinned:1"}}]
---
match: [{resources: [pods], operations: [UPDATE]}]
rules: [{name: mirror, when: "object.metadata.labels.edited != ''", images: {docker.io: mirror.example/hub}}]
---
match: [{resources: [pods], operations: [UPDATE]}]
when: "object.metadata.labels.edited != ''"
rules:
- {name: label, set: {metadata: {annotations: {seen: "yes"}}}}
- {name: host, set: {spec: {hostname: a}}}
---
match: [{resources: [pods]}]
rules:
- name: settings
  each: containers
  default:
    env: [{name: HTTP_PROXY, value: site}, {name: JAVA_HOME, value: /java}, {name: BOTH, value: "$(JAVA_HOME):$(HTTP_PROXY)"}]
- {name: batch, each: spec.containers, when: "item.name == 'app'", set: {resources: {limits: {kubernetes.io/batch-cpu: "2"}}}}
---
# An old violation is spared only while what the rule reads stays as it is.
match: [{resources: [pods]}]
rules:
- {name: team, require: "object.metadata.?labels.?team.orValue('') == 'blue'"}
- {name: image, each: containers, require: "container.image == 'pinned:1' || object.metadata.?labels.?edited.orValue('') == 'no'"}
---
# In a list within a list, it is spared only while it is there no more often.
match: [{resources: [pods]}]
rules:
- {name: variables, each: "spec.containers[*].env", require: "!(item.name in ['A', 'DEBUG'])"}
---
# A finalizer that a rule reads may go only once the object is being deleted.
match: [{resources: [pods]}]
rules: [{name: held, require: "'corp.example/hold' in object.metadata.?finalizers.orValue([])"}]
---
# An object that is being deleted gets no new finalizer.
match: [{resources: [configmaps]}]
rules: [{name: hold, append: {metadata: {finalizers: [corp.example/second]}}}]
---
match: [{resources: [pods], operations: [CREATE]}]
exempt:
- {rules: [spared], namespaceSelector: {matchLabels: {tier: production}}}
- {rules: [held], namespaceSelector: {matchLabels: {tier: test}}}
rules:
- {name: spared, require: "false"}
- {name: held, set: {metadata: {annotations: {held: "yes"}}}}
