# Graft reads only the names and labels of Secrets, but RBAC cannot grant less than all.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    graft.sh/granted-to: graft-system
  name: graft-policy-baseline
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    graft.sh/granted-to: graft-system
  name: graft-policy-baseline
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: graft-policy-baseline
subjects:
- kind: ServiceAccount
  name: graft
  namespace: graft-system
