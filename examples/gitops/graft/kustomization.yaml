# Graft and its policies, for either tool. Put in your image.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../../config/default
images:
- {name: graft, newName: graft, newTag: dev}
configMapGenerator:
- name: shop
  namespace: graft-system
  files: [policy.yaml]
  options:
    labels: {graft.sh/policy: "true"}
    annotations: {kustomize.toolkit.fluxcd.io/substitute: disabled}
# While Graft is down, the tool's own Pods must still start, so that it can repair Graft.
patches:
- target: {kind: Deployment, name: graft}
  patch: |
    - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--exclude-namespaces=argocd,flux-system"}
- target: {kind: ValidatingAdmissionPolicy, name: graft-guard-names}
  patch: |
    - {op: replace, path: /spec/variables/0/name, value: shipped}
    - {op: add, path: /spec/variables/-, value: {name: excluded, expression: "variables.shipped + ['argocd', 'flux-system']"}}
