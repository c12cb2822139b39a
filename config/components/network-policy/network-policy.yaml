# API servers have no address that holds on every cluster, so the webhook's port is
# open to all. Before you add a `from`, read docs/reference/security.md: under konnectivity, calls
# come from its agents, and admitting only the control plane's range blocks every one.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: graft
  namespace: graft-system
  labels:
    app.kubernetes.io/name: graft
    app.kubernetes.io/instance: graft
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: graft
      app.kubernetes.io/instance: graft
  policyTypes: [Ingress]
  ingress:
  - ports:
    - port: webhook
  - ports:
    - port: metrics
    from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
