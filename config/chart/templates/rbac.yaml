{{- if include "graft.enabled" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "graft.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "graft.clusterMetadata" . | nindent 2 }}
rules:
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [{{ include "graft.clusterName" . | quote }}]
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
{{- with .Values.rbac.extraRules }}
{{ toYaml . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "graft.clusterMetadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "graft.clusterName" . | quote }}
subjects:
- kind: ServiceAccount
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "graft.metadata" . | nindent 2 }}
rules:
# Policies, tokens and the sources of copies are found by label, and RBAC cannot
# limit create to a name.
- apiGroups: [""]
  resources: [configmaps, secrets]
  verbs: [get, list, watch, create]
{{- if not .Values.certificates.externalSecret }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ .Release.Name }}-tls]
  verbs: [update]
{{- end }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ .Release.Name }}-state-ca, {{ .Release.Name }}-state-policies]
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
  {{- include "graft.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ .Release.Name | quote }}
subjects:
- kind: ServiceAccount
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
---
# What graft status needs. Bind it to whoever runs that, such as a pipeline.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "graft.clusterName" . }}-status
  labels:
    {{- include "graft.labels" . | nindent 4 }}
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
{{- end }}
