{{- if include "graft.enabled" . }}
apiVersion: v1
kind: Service
metadata:
  {{- include "graft.metadata" . | nindent 2 }}
    graft.sh/metrics: {{ .Release.Name | quote }}
spec:
  selector:
    {{- include "graft.selectorLabels" . | nindent 4 }}
  ipFamilyPolicy: PreferDualStack
  {{- with include "graft.trafficDistribution" . }}
  trafficDistribution: {{ . }}
  {{- end }}
  ports:
  - name: webhook
    port: 443
    targetPort: webhook
  - name: metrics
    port: 8080
    targetPort: metrics
{{- end }}
