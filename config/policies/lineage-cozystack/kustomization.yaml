apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rbac.yaml
- operators.yaml
configMapGenerator:
- name: lineage-cozystack
  namespace: graft-system
  files: [policy.yaml]
  options:
    disableNameSuffixHash: true
    labels:
      graft.sh/policy: "true"
    annotations:
      kustomize.toolkit.fluxcd.io/substitute: disabled
