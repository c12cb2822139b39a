# What `kubectl delete -k` removes: Graft, and none of your own objects. If you
# installed an overlay, copy this file and name the overlay under resources.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

# The webhook configurations must go before the Service that they point to.
sortOptions:
  order: fifo

resources:
- ../default

patches:
- target: {kind: Namespace}
  patch: &keep |-
    {$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}
- target: {kind: Secret}
  patch: *keep
- target: {kind: ConfigMap, labelSelector: graft.sh/policy=true}
  patch: *keep
- target: {kind: ConfigMap, labelSelector: graft.sh/copy=true}
  patch: *keep
