apiVersion: graft.sh/v1
kind: Policy
name: pull-secret-exists
match:
- resources: [pods]
lookups: [secrets]
rules:
- name: exists
  each: spec.imagePullSecrets
  require: "lookup('secrets', request.namespace, item.?name.orValue('')).hasValue()"
  message: "the pull secret ${item.name} does not exist in ${request.namespace}"
