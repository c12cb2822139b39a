apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

# The webhook configurations come first, so that `kubectl delete -k` removes them
# before the Service that they point to. An overlay needs this option too.
sortOptions:
  order: fifo

resources:
- webhooks.yaml
- namespace.yaml
- rbac.yaml
- flow-schema.yaml
- service.yaml
- deployment.yaml
- guard.yaml

configurations: [names.yaml]

# The one thing to edit.
images:
- name: graft
  newName: graft
  newTag: dev

labels:
- pairs:
    app.kubernetes.io/name: graft
    app.kubernetes.io/instance: graft
