apiVersion: graft.sh/v1
kind: Policy
name: approved-namespace
match:
- resources: [pods]
  operations: [CREATE]
rules:
- name: approved
  require: "namespaceObject.metadata.labels[?'approved'].orValue('') == 'true'"
  message: "namespace ${request.namespace} lacks the label approved=true"
