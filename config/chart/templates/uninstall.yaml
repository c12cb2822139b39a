{{- /*
The webhook configurations must be deleted before what they call, or writes fail in between. Helm 4 does that by itself,
and Helm 3 deletes them last. So for Helm 3 they are also hooks: to run one, Helm deletes the object that has its name.

The lookup finds nothing under helm template, whose output must not have an object twice.
*/}}
{{- if and (include "graft.enabled" .) (hasPrefix "v3." .Capabilities.HelmVersion.Version) }}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
{{- range $kind := list "MutatingWebhookConfiguration" "ValidatingWebhookConfiguration" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- include "graft.clusterMetadata" $ | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}
{{- end }}
{{- end }}
