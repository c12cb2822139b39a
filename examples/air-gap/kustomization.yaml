# The same site as values.yaml, with kustomize. No file of Graft's is edited.
# Here the CA and the proxy go to the namespaces with the label company-network=true.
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
- {name: graft, newName: mirror.corp.example/graft, newTag: VERSION}
