apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rbac.yaml
configMapGenerator:
- name: lineage-flux
  namespace: graft-system
  files: [policy.yaml]
  options:
    disableNameSuffixHash: true
    labels:
      graft.sh/policy: "true"
    annotations:
      kustomize.toolkit.fluxcd.io/substitute: disabled
