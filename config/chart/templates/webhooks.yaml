{{- if include "graft.enabled" . }}
# Graft writes the entries and their caBundle. Add neither here: applying the
# manifest again would then undo its work.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "graft.clusterMetadata" . | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "graft.clusterMetadata" . | nindent 2 }}
{{- end }}
