# Each rule becomes a policy of its own. A later one sees the defaults of what an earlier one added.
match: [{resources: [pods], operations: [CREATE]}]
rules:
- {name: a, sidecar: {container: {name: agent, image: agent, ports: [{containerPort: 7}], resources: {limits: {cpu: 0.5}}}}}
- {name: b, each: containers, when: "container.name == 'agent'", set: {image: "agent:1", workingDir: "/${container.ports[0].protocol}/${container.resources.limits.cpu}"}}
- {name: c, each: containers, default: {resources: {requests: {cpu: 10m}}}}
---
# An earlier one is called again for what a later one adds.
match: [{resources: [pods]}]
rules:
- {name: a, each: containers, set: {env: [{name: SEEN, value: "yes"}]}}
- {name: b, when: "'late' in object.metadata.?labels.orValue({})", set: {metadata: {annotations: {second: pass}}}}
- {name: c, sidecar: {container: {name: agent, image: "agent:1"}}}
- {name: d, set: {metadata: {labels: {late: "yes"}}}}
- {name: e, images: {docker.io: mirror.example/hub}}
---
# A fault drops one policy's changes, and no other's.
match: [{resources: [pods], failurePolicy: Ignore}]
rules:
- {name: a, set: {metadata: {labels: {first: "yes"}}}}
- {name: b, each: containers, set: {env: [{name: HALF, value: "${container.name == 'app' ? 'done' : object.nope}"}]}}
- {name: c, set: {metadata: {labels: {last: "${object.metadata.labels.first}"}}}}
- {name: d, require: "object.nope"}
- {name: e, require: "size(object.spec.containers) > 1", message: too few}
- {name: f, require: "false", action: Warn}
---
match: [{resources: [pods]}]
rules:
- {name: a, set: {metadata: {labels: {first: "yes"}}}}
- {name: b, set: {metadata: {labels: {team: "${object.metadata.labels.team}"}}}}
- {name: c, sidecar: {container: {name: agent, image: "agent:1"}, volumes: [{name: data, secret: {secretName: a}}]}}
---
# A policy no longer matches once an earlier one has taken the label off.
match: [{resources: [pods], objectSelector: {matchExpressions: [{key: app, operator: Exists}]}}]
rules:
- {name: a, set: {metadata: {annotations: {first: "yes"}}}}
- {name: b, remove: [metadata.labels.app]}
- {name: c, set: {metadata: {annotations: {last: "yes"}}}}
---
# What is empty is gone, and a default comes back.
match: [{resources: [pods], operations: [CREATE]}]
rules:
- {name: a, remove: ["spec.containers[*].env[*]", spec.dnsPolicy, "spec.containers[*].imagePullPolicy"]}
- {name: b, set: {metadata: {annotations: {saw: "${has(object.spec.containers[0].env)} ${object.spec.dnsPolicy} ${object.spec.containers[0].imagePullPolicy}"}}}}
