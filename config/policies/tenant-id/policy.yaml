# yaml-language-server: $schema=../../policy.schema.json
# Tells each container its tenant, from the namespace's label.
apiVersion: graft.sh/v1
kind: Policy
name: tenant-id
match:
- resources: [pods]
  operations: [CREATE]
  namespaceSelector:
    matchExpressions: [{key: tenant, operator: Exists}]
rules:
- name: variable
  each: containers
  set:
    env: [{name: TENANT_ID, value: "${namespaceObject.metadata.labels.tenant}"}]
