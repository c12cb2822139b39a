apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: elsewhere
resources:
- ../../../../config/default
- ../../../../config/policies/mirror
