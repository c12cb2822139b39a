apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# What points to the Service comes first, so that `kubectl delete -k` removes it first.
sortOptions:
  order: fifo
resources:
- webhooks.yaml
- crd.yaml
- namespace.yaml
- rbac.yaml
- manager.yaml
