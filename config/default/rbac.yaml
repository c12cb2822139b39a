apiVersion: v1
kind: ServiceAccount
metadata:
  name: graft
  namespace: graft-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: graft
rules:
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [graft]
  verbs: [get, list, watch, patch]
# For namespaceObject, and for a rule that changes a Pod's service account or runtime class.
- apiGroups: [""]
  resources: [namespaces, serviceaccounts]
  verbs: [get, list, watch]
- apiGroups: [node.k8s.io]
  resources: [runtimeclasses]
  verbs: [get, list, watch]
# To judge a write that reaches an object indirectly, through a Binding or a scale.
- apiGroups: [""]
  resources: [pods]
  verbs: [get]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get]
# For lineage, which reads only their metadata, and to tell rollouts apart.
- apiGroups: [""]
  resources: [replicationcontrollers]
  verbs: [get, list, watch]
- apiGroups: [apps]
  resources: [daemonsets, deployments, replicasets, statefulsets]
  verbs: [get, list, watch]
- apiGroups: [batch]
  resources: [cronjobs, jobs]
  verbs: [get, list, watch]
# To warn of a policy that would deadlock with another webhook.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  verbs: [list]
- apiGroups: [""]
  resources: [services]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: graft
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: graft
subjects:
- kind: ServiceAccount
  name: graft
  namespace: graft-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: graft
  namespace: graft-system
rules:
# Policies, tokens and the sources of copies are found by label, and RBAC cannot
# limit create to a name.
- apiGroups: [""]
  resources: [configmaps, secrets]
  verbs: [get, list, watch, create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [graft-tls]
  verbs: [update]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [graft-state-ca, graft-state-policies]
  verbs: [update]
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: graft
  namespace: graft-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: graft
subjects:
- kind: ServiceAccount
  name: graft
  namespace: graft-system
---
# What graft status needs. Bind it to whoever runs that, such as a pipeline.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: graft-status
rules:
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations, mutatingadmissionpolicies, validatingadmissionpolicies]
  verbs: [get, list]
- apiGroups: [""]
  resources: [configmaps, namespaces, services]
  verbs: [get, list]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list]
# The dry run.
- apiGroups: [""]
  resources: [events]
  resourceNames: [graft-probe]
  verbs: [create, patch]
