# For through: ["*"], also let Graft get each kind that it is to walk through.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    graft.sh/granted-to: graft-system
  name: graft-policy-lineage-cozystack
rules:
- apiGroups:
  - cozystack.io
  resources:
  - applicationdefinitions
  verbs:
  - get
  - list
  - watch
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
  name: graft-policy-lineage-cozystack
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: graft-policy-lineage-cozystack
subjects:
- kind: ServiceAccount
  name: graft
  namespace: graft-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    graft.sh/granted-to: graft-system
  name: graft-policy-scheduling-cozystack
rules:
- apiGroups:
  - cozystack.io
  resources:
  - schedulingclasses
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
  name: graft-policy-scheduling-cozystack
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: graft-policy-scheduling-cozystack
subjects:
- kind: ServiceAccount
  name: graft
  namespace: graft-system
