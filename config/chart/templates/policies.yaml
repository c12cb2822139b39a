{{- if include "graft.enabled" . }}
{{- range $name, $policy := .Values.policies }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-policy-{{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "graft.labels" $ | nindent 4 }}
    graft.sh/policy: "true"
  annotations:
    kustomize.toolkit.fluxcd.io/substitute: disabled
data:
  policy.yaml: {{ kindIs "string" $policy | ternary $policy (toYaml $policy) | toJson }}
{{- end }}
{{- end }}
