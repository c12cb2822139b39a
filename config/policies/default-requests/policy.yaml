# yaml-language-server: $schema=../../policy.schema.json
# Gives requests to containers that have none.
apiVersion: graft.sh/v1
kind: Policy
name: default-requests
match:
- resources: [pods]
  operations: [CREATE]
rules:
- name: requests
  each: containers
  default:
    resources:
      requests: {cpu: 50m, memory: 64Mi}
