apiVersion: graft.sh/v1
kind: Policy
name: exempt-group
match:
- resources: [pods]
exempt:
- {groups: [sre], reason: on call}
rules:
- name: not-privileged
  each: containers
  require: "!container.?securityContext.?privileged.orValue(false)"
  message: "${container.name}: must not be privileged"
