apiVersion: graft.sh/v1
kind: Policy
name: unique-hosts
match:
- resources: [ingresses]
lookups: [ingresses]
rules:
# Each host is one search.
- name: few
  require: "size(object.spec.?rules.orValue([])) <= 500"
  message: an Ingress may have at most 500 rules
- name: unique
  each: spec.rules
  when: "has(item.host)"
  require: >-
    list('ingresses', '', 'spec.rules.host', item.host).all(holder,
    holder.metadata.namespace == request.namespace && holder.metadata.name == request.?name.orValue(''))
  message: "another Ingress has the host ${item.host}"
