# yaml-language-server: $schema=../../policy.schema.json
# Fills in what the restricted Pod Security profile asks for, in the namespaces that enforce it.
# There an image that runs as root cannot start in any case.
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
