# yaml-language-server: $schema=../../policy.schema.json
# Fills in what the restricted Pod Security profile asks for. An image that runs
# as root will then not start, unless its Pod says runAsUser: 0.
apiVersion: graft.sh/v1
kind: Policy
name: restricted
match:
- resources: [pods]
  operations: [CREATE]
  namespaceSelector:
    matchExpressions:
    - {key: pod-security.kubernetes.io/enforce, operator: NotIn, values: [privileged]}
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
