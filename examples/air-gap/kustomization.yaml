# The same site as values.yaml, with kustomize. No file of Graft's is edited.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
sortOptions:
  order: fifo
resources:
- ../../config/default
- site.yaml
components:
- ../../config/components/air-gap
images:
- {name: graft, newName: mirror.corp.example/graft}
