apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: graft-policy-mirror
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: graft-policy-mirror
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: graft-policy-mirror
subjects:
- kind: ServiceAccount
  name: graft
  namespace: graft-system
