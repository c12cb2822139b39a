apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    graft.sh/granted-to: graft-system
  name: graft-policy-lineage-flux
rules:
- apiGroups:
  - helm.toolkit.fluxcd.io
  resources:
  - helmreleases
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
  name: graft-policy-lineage-flux
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: graft-policy-lineage-flux
subjects:
- kind: ServiceAccount
  name: graft
  namespace: graft-system
