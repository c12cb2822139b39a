apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- autoscaling.yaml
# The autoscaler owns the count. Left in, each apply would reset it.
patches:
- target: {kind: Deployment, name: graft}
  patch: |-
    - {op: remove, path: /spec/replicas}
