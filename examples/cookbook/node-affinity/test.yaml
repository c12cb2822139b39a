# yaml-language-server: $schema=../../../config/test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
cases:
- name: a Pod with no affinity gets both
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
        affinity:
          nodeAffinity:
            preferredDuringSchedulingIgnoredDuringExecution: [{weight: 10}]
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms: [{matchExpressions: [{key: pool}]}]
- name: the user's terms stay, and each is narrowed
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: app, image: "app:1"}]
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - {weight: 1, preference: {matchExpressions: [{key: ssd, operator: Exists}]}}
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions: [{key: gpu, operator: Exists}]
            - matchExpressions: [{key: fpga, operator: Exists}]
  want:
    outcome: allow
    object:
      spec:
        affinity:
          nodeAffinity:
            preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1}, {weight: 10}]
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
              - matchExpressions: [{key: gpu}, {key: pool}]
              - matchExpressions: [{key: fpga}, {key: pool}]
