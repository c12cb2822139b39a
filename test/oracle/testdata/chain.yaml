# Rules that build on each other. Half of the policies in a drawn set have one of these.
# Drawn matches select by the label team.
set: {metadata: {labels: {team: red}}}
---
default: {metadata: {labels: {team: red}}}
---
remove: [metadata.labels.team]
---
when: "'team' in object.metadata.?labels.orValue({})"
set: {metadata: {annotations: {saw: team}}}
---
# This is a fault until another policy has given the label.
set: {metadata: {annotations: {team: "${object.metadata.labels.team}"}}}
---
sidecar: {container: {name: proxy, image: acme/proxy, ports: [{containerPort: 7}], resources: {limits: {cpu: 0.5}}}}
---
first: true
when: "'team' in object.metadata.?labels.orValue({})"
sidecar: {container: {name: logs, image: "acme/logs:1", args: [--follow]}}
---
# This reads the server's defaults of what an earlier policy added.
each: containers
set: {workingDir: "/${container.imagePullPolicy}/${container.?ports[?0].?protocol.orValue('')}/${container.resources.?limits.?cpu.orValue('')}"}
---
each: containers
when: "container.name in ['app', 'proxy']"
set: {image: "corp/${container.name}-fork:1"}
---
each: containers
default: {resources: {requests: {cpu: 10m}}, env: [{name: TZ, value: UTC}]}
---
each: containers
append: {args: [--trace], env: [{name: A, value: more}]}
---
images: {docker.io: mirror.example/hub}
---
remove: ["spec.containers[*].env[*]", spec.dnsPolicy, "spec.containers[*].imagePullPolicy"]
---
require: "'team' in object.metadata.?labels.orValue({})"
---
each: containers
require: "has(container.resources.requests)"
