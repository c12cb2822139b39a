apiVersion: graft.sh/v1
kind: Policy
name: extra-argument
match:
- resources: [pods]
  operations: [CREATE]
rules:
- name: trace
  each: spec.containers
  append:
    args: [--trace]
