# Graft writes the entries and their caBundle. Add neither here: applying the
# manifest again would then undo its work.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: graft
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: graft
