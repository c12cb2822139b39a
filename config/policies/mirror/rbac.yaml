apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    graft.sh/granted-to: graft-system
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
- apiGroups:
  - ""
  resourceNames:
  - graft-copy-trial
  resources:
  - secrets
  verbs:
  - create
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    graft.sh/granted-to: graft-system
  name: graft-policy-mirror
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: graft-policy-mirror
subjects:
- kind: ServiceAccount
  name: graft
  namespace: graft-system
