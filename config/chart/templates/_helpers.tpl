{{/* The labels that selectors go by. */}}
{{- define "graft.selectorLabels" -}}
app.kubernetes.io/name: graft
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "graft.labels" -}}
{{- include "graft.labelsWith" (list . dict) }}
{{- end }}

{{/* Takes the context and more labels. Those that selectors go by cannot be replaced. */}}
{{- define "graft.labelsWith" -}}
{{- $context := first . }}
{{- merge (include "graft.selectorLabels" $context | fromYaml) (last . | default dict) ($context.Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{/* This is empty if enabled is false. An upgrade with --reuse-values may lack that value. */}}
{{- define "graft.enabled" -}}
{{- if ne (toString .Values.enabled) "false" }}true{{ end }}
{{- end }}

{{- define "graft.image" -}}
{{- $repository := .Values.image.repository }}
{{- with (.Values.global | default dict).imageRegistry }}
{{- $repository = printf "%s/%s" (trimSuffix "/" .) (regexReplaceAll "^(localhost|[^/]*[.:][^/]*)/" $repository "") }}
{{- end }}
{{- printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* The name of what belongs to no namespace, unique to the release. */}}
{{- define "graft.clusterName" -}}
{{ .Release.Name }}{{ if ne .Release.Namespace "graft-system" }}-{{ .Release.Namespace }}{{ end }}
{{- end }}

{{- define "graft.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "graft.labels" . | nindent 2 }}
{{- end }}

{{- define "graft.clusterMetadata" -}}
name: {{ include "graft.clusterName" . | quote }}
labels:
  {{- include "graft.labels" . | nindent 2 }}
{{- end }}

{{/* The flags that every graft command needs in order to find this release. */}}
{{- define "graft.nameFlags" -}}
{{- if ne .Release.Name "graft" }} --name={{ .Release.Name }}{{ end }}
{{- if ne .Release.Namespace "graft-system" }} --webhook-config={{ include "graft.clusterName" . }}{{ end }}
{{- with .Values.certificates.externalSecret }} --secret={{ . }}{{ end }}
{{- end }}

{{/* Only what differs from Graft's own defaults. */}}
{{- define "graft.args" -}}
{{- $args := concat (list "serve") (include "graft.nameFlags" . | splitList " " | compact) }}
{{- with .Values.ports }}
{{- if ne (int .webhook) 9443 }}{{ $args = append $args (printf "--port=%d" (int .webhook)) }}{{ end }}
{{- if ne (int .probes) 8081 }}{{ $args = append $args (printf "--probe-port=%d" (int .probes)) }}{{ end }}
{{- if ne (int .metrics) 8080 }}{{ $args = append $args (printf "--metrics-port=%d" (int .metrics)) }}{{ end }}
{{- end }}
{{- with .Values.certificates }}
{{- range $flag, $value := dict "ca-lifetime" .caLifetime "cert-lifetime" .certLifetime "ca-settle" .caSettle "ca-grace" .caGrace }}
{{- if $value }}{{ $args = append $args (printf "--%s=%s" $flag $value) }}{{ end }}
{{- end }}
{{- if .externalSecret }}{{ $args = append $args "--external-certs" }}{{ end }}
{{- end }}
{{- with .Values.excludeNamespaces }}{{ $args = append $args (printf "--exclude-namespaces=%s" (join "," .)) }}{{ end }}
{{- if not .Values.excludePlatformNamespaces }}{{ $args = append $args "--exclude-platform-namespaces=false" }}{{ end }}
{{- if eq (toString .Values.admitNodeCriticalPods) "false" }}{{ $args = append $args "--admit-node-critical-pods=false" }}{{ end }}
{{- if .Values.recordChanges }}{{ $args = append $args "--record-changes" }}{{ end }}
{{- concat $args .Values.extraArgs | toJson }}
{{- end }}

{{- define "graft.trafficDistribution" -}}
{{- $wanted := .Values.trafficDistribution }}
{{- if semverCompare ">=1.34.0-0" .Capabilities.KubeVersion.Version }}{{ $wanted }}
{{- else if and (semverCompare ">=1.31.0-0" .Capabilities.KubeVersion.Version) (has $wanted (list "PreferClose" "PreferSameZone")) }}PreferClose
{{- end }}
{{- end }}

{{/* The user's tolerations, and a short one for each taint of a lost node that those leave out. */}}
{{- define "graft.tolerations" -}}
{{- $all := .Values.tolerations | default list }}
{{- range $key := list "node.kubernetes.io/not-ready" "node.kubernetes.io/unreachable" }}
{{- $given := false }}
{{- range $all }}
{{- if and (eq (.key | default "") $key) (eq (.effect | default "NoExecute") "NoExecute") }}
{{- $given = true }}
{{- end }}
{{- end }}
{{- if not $given }}
{{- $all = prepend $all (dict "key" $key "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 5) }}
{{- end }}
{{- end }}
{{- toYaml $all }}
{{- end }}
