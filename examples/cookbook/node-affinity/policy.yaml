apiVersion: graft.sh/v1
kind: Policy
name: node-affinity
match:
- resources: [pods]
  operations: [CREATE]
rules:
- name: prefer-spot
  append:
    spec:
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - {weight: 10, preference: {matchExpressions: [{key: capacity, operator: In, values: [spot]}]}}
- name: first-term
  default:
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions: &apps [{key: pool, operator: In, values: [apps]}]
- name: every-term
  each: spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms
  append: {matchExpressions: *apps}
