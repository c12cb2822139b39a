{{- if include "graft.enabled" . }}
{{- $presets := include "graft.presets" . | fromYaml }}
{{- $shipped := .Files.Get "presets.yaml" | fromYaml }}
{{- range $name, $_ := $presets }}
{{- $preset := get $shipped $name }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-preset-{{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "graft.labelsWith" (list $ (dict "graft.sh/policy" "true")) | nindent 4 }}
  annotations:
    kustomize.toolkit.fluxcd.io/substitute: disabled
data:
  policy.yaml: {{ include "graft.presetFile" (list $ $name $preset.policy) | toJson }}
{{- if and $preset.rules (or (ne $name "mirror") (include "graft.mirrorSecret" $)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "graft.clusterName" $ }}-preset-{{ $name }}
  labels:
    {{- include "graft.labels" $ | nindent 4 }}
rules: {{ include "graft.presetFile" (list $ $name (toJson $preset.rules)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "graft.clusterName" $ }}-preset-{{ $name }}
  labels:
    {{- include "graft.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "graft.clusterName" $ }}-preset-{{ $name }}
subjects:
- kind: ServiceAccount
  name: {{ $.Release.Name | quote }}
  namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}

{{- with $presets.mirror }}
{{- if .username }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/dockerconfigjson
metadata:
  name: {{ include "graft.mirrorSecret" $ | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "graft.labelsWith" (list $ (dict "graft.sh/copy" "true")) | nindent 4 }}
data:
  {{- $login := dict "auth" (printf "%s:%s" .username (required "presets.mirror.username needs a password" .password) | b64enc) }}
  .dockerconfigjson: {{ dict "auths" (dict (splitList "/" .registry | first) $login) | toJson | b64enc }}
{{- end }}
{{- end }}

{{- with (get $presets "company-network" | default dict).ca }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: company-ca
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "graft.labelsWith" (list $ (dict "graft.sh/copy" "true")) | nindent 4 }}
data:
  ca.crt: {{ toJson . }}
{{- end }}

{{- with (get $presets "image-check" | default dict).token }}
---
apiVersion: v1
kind: Secret
metadata:
  name: image-check
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "graft.labelsWith" (list $ (dict "graft.sh/token" "true")) | nindent 4 }}
data:
  token: {{ b64enc . }}
{{- end }}
{{- end }}
