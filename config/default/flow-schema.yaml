# What a review waits for must not queue behind the tenants' service accounts, whose own requests may be waiting for
# Graft. So Graft shares the level of the built-in controllers. Its copies do not, since another webhook can hang those.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: graft
spec:
  priorityLevelConfiguration:
    name: workload-high
  matchingPrecedence: 1000
  distinguisherMethod:
    type: ByUser
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: "*" # kustomize would not give a name here its prefix
        namespace: graft-system
    resourceRules:
    - verbs: [get, list, watch, create, update]
      apiGroups: ["*"]
      resources: ["*"]
      namespaces: ["*"]
      clusterScope: true
    - verbs: [patch]
      apiGroups: [admissionregistration.k8s.io, apiextensions.k8s.io, apiregistration.k8s.io]
      resources: ["*"]
      namespaces: ["*"] # without the field, a server-side apply would conflict
      clusterScope: true
    nonResourceRules:
    - verbs: [get]
      nonResourceURLs: ["*"]
