apiVersion: graft.sh/v1
kind: Policy
name: namespace-labels
match:
- resources: [pods]
  operations: [CREATE]
rules:
- name: copy
  set:
    metadata:
      labels: "${namespaceObject.metadata.labels.transformMap(key, value, key in ['team', 'cost-center'], value)}"
