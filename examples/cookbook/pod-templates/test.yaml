# yaml-language-server: $schema=../../../config/test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
cases:
- name: the head and every group of workers are changed
  object:
    apiVersion: ray.io/v1
    kind: RayCluster
    metadata: {name: train}
    spec:
      headGroupSpec:
        template: &template {spec: {containers: [{name: ray, image: "rayproject/ray:2"}]}}
      workerGroupSpecs: [{template: *template}, {template: *template}]
  want:
    outcome: allow
    object:
      spec:
        headGroupSpec:
          template: &changed
            spec:
              initContainers: [{name: metrics}]
              containers: [{image: "registry.example/hub/rayproject/ray:2"}]
              tolerations: [{key: ray}]
        workerGroupSpecs: [{template: *changed}, {template: *changed}]
