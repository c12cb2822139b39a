apiVersion: graft.sh/v1
kind: Policy
name: pod-templates
match:
- resources: [rayclusters.ray.io]
podTemplates: [spec.headGroupSpec.template, "spec.workerGroupSpecs[*].template"]
rules:
- name: metrics
  sidecar:
    container: {name: metrics, image: "acme/exporter:1"}
- name: mirror
  images: {docker.io: registry.example/hub}
- name: nodes
  each: podTemplates
  default:
    spec:
      tolerations: [{key: ray, operator: Exists}]
