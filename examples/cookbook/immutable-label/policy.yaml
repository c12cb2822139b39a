apiVersion: graft.sh/v1
kind: Policy
name: immutable-label
match:
- resources: [namespaces]
  operations: [UPDATE]
rules:
- name: tier
  when: "'tier' in oldObject.metadata.labels"
  require: "object.metadata.labels[?'tier'] == oldObject.metadata.labels[?'tier']"
  message: the label tier cannot change
