{{- if include "graft.enabled" . }}
{{- if and (hasPrefix "system-" .Values.priorityClassName) (ne .Release.Namespace "kube-system") }}
# Outside kube-system, GKE admits system-cluster-critical Pods only under a quota for them.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "graft.metadata" . | nindent 2 }}
spec:
  hard:
    pods: "100"
  scopeSelector:
    matchExpressions:
    - scopeName: PriorityClass
      operator: In
      values: [{{ .Values.priorityClassName }}]
{{- end }}
{{- end }}
