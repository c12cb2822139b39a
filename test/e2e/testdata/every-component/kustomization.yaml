apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
sortOptions:
  order: fifo
resources:
- ../../../../config/default
components:
- ../../../../config/components/autoscaling
- ../../../../config/components/monitoring
- ../../../../config/components/network-policy
