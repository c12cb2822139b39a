{{- if and (include "graft.enabled" .) .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "graft.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "graft.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  - ports:
    - port: webhook
    {{- with .Values.networkPolicy.webhookFrom }}
    from:
      {{- toYaml . | nindent 6 }}
    {{- end }}
  - ports:
    - port: metrics
    {{- with .Values.networkPolicy.metricsFrom }}
    from:
      {{- toYaml . | nindent 6 }}
    {{- end }}
{{- end }}
