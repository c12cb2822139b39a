# One Application holds all, since only within one does a wave wait for the wave before.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../graft
- ../shop
patches:
# Argo CD deletes the waves in reverse, so the Service outlasts the webhook configurations.
- target: {labelSelector: app.kubernetes.io/name=graft}
  patch: '{kind: any, metadata: {name: any, annotations: {argocd.argoproj.io/sync-wave: "-2"}}}'
# The Deployment is healthy once the policies that came with it are in force.
- target: {labelSelector: app.kubernetes.io/name=graft, kind: Deployment|.*WebhookConfiguration}
  patch: '{kind: any, metadata: {name: any, annotations: {argocd.argoproj.io/sync-wave: "-1"}}}'
- target: {labelSelector: graft.sh/policy=true}
  patch: '{kind: any, metadata: {name: any, annotations: {argocd.argoproj.io/sync-wave: "-2"}}}'
# Graft's namespace may hold Secrets of yours.
- target: {kind: Namespace, name: graft-system}
  patch: '{kind: any, metadata: {name: any, annotations: {argocd.argoproj.io/sync-options: Delete=false}}}'
