apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    graft.sh/granted-to: graft-system
  name: graft-policy-company-network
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    graft.sh/granted-to: graft-system
  name: graft-policy-company-network
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: graft-policy-company-network
subjects:
- kind: ServiceAccount
  name: graft
  namespace: graft-system
