apiVersion: v1
kind: ServiceAccount
metadata:
  name: widget-manager
  namespace: widget-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: widget
rules:
# For the controller.
- apiGroups: [widgets.example]
  resources: [widgets]
  verbs: [list, watch]
- apiGroups: [widgets.example]
  resources: [widgets/status]
  verbs: [update]
# For the caBundles.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [widget-mutating]
  verbs: [get, list, watch, patch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [widget-validating]
  verbs: [get, list, watch, patch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [widgets.widgets.example]
  verbs: [get, list, watch, patch]
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  resourceNames: [v1.stats.widgets.example]
  verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: widget
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: widget}
subjects:
- {kind: ServiceAccount, name: widget-manager, namespace: widget-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: widget
  namespace: widget-system
rules:
# For leader election.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [leader.widgets.example]
  verbs: [get, update]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
# For the certificates. RBAC cannot limit create to a name.
- apiGroups: [""]
  resources: [configmaps, secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [widget-webhook-service-tls]
  verbs: [get, list, watch, update]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [widget-webhook-service-state-ca]
  verbs: [get, list, watch, update]
# For readiness.
- apiGroups: [""]
  resources: [services]
  resourceNames: [widget-webhook-service]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: widget
  namespace: widget-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: widget}
subjects:
- {kind: ServiceAccount, name: widget-manager, namespace: widget-system}
