# yaml-language-server: $schema=../../../config/test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
inputs:
- {apiVersion: v1, kind: ConfigMap, metadata: {namespace: platform, name: site}, data: {site.yaml: "region: north"}}
cases:
- name: each container learns its region
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: app, image: "app:1"}]
  want:
    outcome: allow
    object:
      spec:
        containers: [{env: [{name: REGION, value: north}]}]
