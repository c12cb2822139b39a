{{- if and (include "graft.enabled" .) .Values.guard.enabled }}
# Refuses anyone but Graft an update that would wipe its caBundle or its entries,
# as `kubectl replace` does. Deletion is never blocked. Needs Kubernetes 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "graft.clusterName" . }}-guard
  labels:
    {{- include "graft.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
    - apiGroups: [admissionregistration.k8s.io]
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
      resourceNames: [{{ include "graft.clusterName" . | quote }}]
  matchConditions:
  - name: not-graft
    expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}'
  # Graft under another name is known by the new stamp that goes with new entries.
  - name: not-stamped
    expression: >-
      object.metadata.?annotations[?'graft.sh/entries'].orValue('') in
      ['', oldObject.metadata.?annotations[?'graft.sh/entries'].orValue('')]
  - name: has-entries
    expression: has(oldObject.webhooks) && !has(oldObject.metadata.deletionTimestamp)
  validations:
  - expression: has(object.webhooks) && size(object.webhooks) > 0
    message: This would remove all of Graft's entries. Use kubectl apply. To turn Graft off, delete the configuration.
  # Placeholders such as Cg== count as empty. No certificate is that short.
  - expression: >-
      !has(object.webhooks) || object.webhooks.all(w,
      size(w.clientConfig.?caBundle.orValue('')) > 100 ||
      !oldObject.webhooks.exists(old, old.name == w.name && has(old.clientConfig.caBundle)))
    message: This would empty Graft's caBundle. Leave caBundle out of the manifest, and use kubectl apply.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "graft.clusterName" . }}-guard
  labels:
    {{- include "graft.labels" . | nindent 4 }}
spec:
  policyName: {{ include "graft.clusterName" . }}-guard
  validationActions: [Deny]
{{- end }}
