# Graft has a Kustomization of its own. Flux tries a whole one as a dry run first, so while Graft
# is down, one object that a policy matches would keep Flux from repairing it.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: graft
  namespace: flux-system
spec:
  interval: 10m
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./examples/gitops/graft
  prune: true
  # Without this, dependsOn waits only for the apply.
  wait: true
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: shop
  namespace: flux-system
spec:
  interval: 10m
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./examples/gitops/shop
  prune: true
  dependsOn: [{name: graft}]
