{{- if and (include "graft.enabled" .) .Values.monitoring.enabled }}
# Needs the Prometheus Operator.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "graft.labelsWith" (list . .Values.monitoring.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      graft.sh/metrics: {{ .Release.Name | quote }}
  endpoints:
  - port: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "graft.labelsWith" (list . .Values.monitoring.labels) | nindent 4 }}
spec:
  groups:
  - name: graft
    rules:
    # The alerts go by this, so that the namespace is named once, where kustomize can change it.
    - record: graft:installed
      expr: vector(1)
      labels:
        namespace: {{ .Release.Namespace | quote }}
    - alert: GraftDown
      expr: graft:installed unless on (namespace) (min by (namespace, pod) (graft_readiness_check) == 1)
      for: 1m
      labels: {severity: critical}
      annotations:
        summary: No Graft replica is ready, so the writes that it matches fail.
    - alert: GraftReplicaNotReady
      expr: graft_readiness_check{check!="shutdown"} == 0 and on (namespace) graft:installed
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: A Graft replica fails a readiness check. Run graft status.
    - alert: GraftFaults
      expr: sum by (namespace, policy) (rate(graft_reviews_total{outcome="fault"}[5m])) > 0 and on (namespace) graft:installed
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: A policy keeps failing, so writes are refused or pass unchanged.
    - alert: GraftPolicyBroken
      expr: max by (namespace, reason) (graft_policy_errors{reason!~"waiting|reads_live"}) > 0 and on (namespace) graft:installed
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: A policy file is not in force. Run graft status.
    - alert: GraftCopiesFailing
      expr: max by (namespace, reason) (graft_copy_problems{reason!="name_taken"}) > 0 and on (namespace) graft:installed
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: A Secret or ConfigMap that a policy copies is missing from some namespaces. Run graft status.
    - alert: GraftCertificateExpiring
      expr: min by (namespace, certificate) (graft_certificate_expiry_seconds) < 7 * 86400 and on (namespace) graft:installed
      for: 1h
      labels: {severity: critical}
      annotations:
        summary: Graft serves a certificate that expires within a week, and has not renewed it.
    - alert: GraftAdoptedFailing
      expr: min by (namespace, declaration) (graft_adopted_failing) > 0 and on (namespace) graft:installed
      for: 10m
      labels: {severity: warning}
      annotations:
        summary: Graft cannot keep the certificate of an adopted Service. Run graft status.
    - alert: GraftAdoptedPodStuck
      expr: max by (namespace, declaration) (graft_adopted_stuck_pods) > 0 and on (namespace) graft:installed
      for: 10m
      labels: {severity: warning}
      annotations:
        summary: A Pod has not reloaded its certificate, and must be restarted before that expires. Run graft status.
    - alert: GraftStale
      expr: max by (namespace, pod) (graft_stale_seconds) > 300 and on (namespace) graft:installed
      labels: {severity: warning}
      annotations:
        summary: A Graft replica has lost the API server, and answers from old data.
    - alert: GraftLacksPermission
      expr: max by (namespace, resource) (graft_permissions_missing) > 0 and on (namespace) graft:installed
      for: 1m
      labels: {severity: critical}
      annotations:
        summary: Graft has lost a permission that it needs. Run graft status.
    - alert: GraftNotRegistered
      expr: (max by (namespace, configuration) (graft_webhook_entries) < 0
        or max by (namespace, configuration) (graft_webhook_entries{configuration="validating"}) == 0)
        and on (namespace) graft:installed
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: A webhook configuration of Graft's is missing or emptied, so its policies do nothing.
    - alert: GraftContested
      expr: sum by (namespace, object) (increase(graft_certificate_repairs_total[1h])) > 5 and on (namespace) graft:installed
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
