# The replicas write each caBundle. Leave it out here, or applying this again would wipe it.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: widget-mutating
webhooks:
- name: mutate.widgets.example
  clientConfig:
    service: {namespace: widget-system, name: widget-webhook-service, port: 443, path: /mutate-widgets-example-v1-widget}
  rules:
  - {apiGroups: [widgets.example], apiVersions: [v1], resources: [widgets], operations: [CREATE, UPDATE]}
  admissionReviewVersions: [v1]
  failurePolicy: Fail
  sideEffects: None
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: widget-validating
webhooks:
- name: validate.widgets.example
  clientConfig:
    service: {namespace: widget-system, name: widget-webhook-service, port: 443, path: /validate-widgets-example-v1-widget}
  rules:
  - {apiGroups: [widgets.example], apiVersions: [v1], resources: [widgets], operations: [CREATE, UPDATE]}
  admissionReviewVersions: [v1]
  failurePolicy: Fail
  sideEffects: None
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.stats.widgets.example
spec:
  group: stats.widgets.example
  version: v1
  service: {namespace: widget-system, name: widget-webhook-service, port: 443}
  groupPriorityMinimum: 100
  versionPriority: 100
