apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- monitoring.yaml
configurations: [namespace.yaml]
configMapGenerator:
- name: graft-dashboard
  namespace: graft-system
  files: [graft.json=dashboard.json]
  options:
    disableNameSuffixHash: true
    labels:
      app.kubernetes.io/name: graft
      app.kubernetes.io/instance: graft
      # The label by which Grafana's sidecar finds dashboards.
      grafana_dashboard: "1"
