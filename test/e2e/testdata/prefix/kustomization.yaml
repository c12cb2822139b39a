apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
sortOptions: {order: fifo}
namePrefix: corp-
resources: [../../../../config/default]
