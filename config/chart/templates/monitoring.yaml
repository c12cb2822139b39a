{{- if .Values.monitoring.enabled }}
# Needs the Prometheus Operator.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "graft.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "graft.labels" . | nindent 6 }}
  endpoints:
  - port: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "graft.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
  - name: graft
    rules:
    - alert: GraftDown
      expr: absent(min by (pod) (graft_readiness_check{namespace="{{ .Release.Namespace }}"}) == 1)
      for: 1m
      labels: {severity: critical}
      annotations:
        summary: No Graft replica is ready, so the writes that it matches fail.
    - alert: GraftReplicaNotReady
      expr: graft_readiness_check{namespace="{{ .Release.Namespace }}", check!="shutdown"} == 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: A Graft replica fails a readiness check. Run graft status.
    - alert: GraftFaults
      expr: sum by (policy) (rate(graft_reviews_total{namespace="{{ .Release.Namespace }}", outcome="fault"}[5m])) > 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: A policy keeps failing, so writes are refused or pass unchanged.
    - alert: GraftPolicyBroken
      expr: max by (reason) (graft_policy_errors{namespace="{{ .Release.Namespace }}", reason!~"waiting|reads_live"}) > 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: A policy file is not in force. Run graft status.
    - alert: GraftCertificateExpiring
      expr: min by (certificate) (graft_certificate_expiry_seconds{namespace="{{ .Release.Namespace }}"}) < 7 * 86400
      for: 1h
      labels: {severity: critical}
      annotations:
        summary: Graft serves a certificate that expires within a week, and has not renewed it.
    - alert: GraftStale
      expr: max by (pod) (graft_stale_seconds{namespace="{{ .Release.Namespace }}"}) > 300
      labels: {severity: warning}
      annotations:
        summary: A Graft replica has lost the API server, and answers from old data.
    - alert: GraftNotRegistered
      expr: max by (configuration) (graft_webhook_entries{namespace="{{ .Release.Namespace }}"}) < 0
        or max by (configuration) (graft_webhook_entries{namespace="{{ .Release.Namespace }}", configuration="validating"}) == 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: A webhook configuration of Graft's is missing or emptied, so its policies do nothing.
    - alert: GraftContested
      expr: sum by (object) (increase(graft_certificate_repairs_total{namespace="{{ .Release.Namespace }}"}[1h])) > 5
      labels: {severity: warning}
      annotations:
        summary: Something keeps overwriting Graft's Secret or caBundle.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "graft.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  graft.json: {{ .Files.Get "dashboard.json" | toJson }}
{{- end }}
