apiVersion: v1
kind: Namespace
metadata:
  name: graft-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Outside kube-system, GKE admits system-cluster-critical Pods only under a quota for them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: graft
  namespace: graft-system
spec:
  hard:
    pods: "100"
  scopeSelector:
    matchExpressions:
    - scopeName: PriorityClass
      operator: In
      values: [system-cluster-critical]
