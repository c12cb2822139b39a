# API servers have no address that holds on every cluster, so the webhook's port is
# open to all. Add `from: [{ipBlock: {cidr: ...}}]` with your control plane's range.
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
