apiVersion: graft.sh/v1
kind: Policy
name: unique-hosts
match:
- resources: [ingresses]
lookups: [ingresses]
variables:
- name: others
  expression: >-
    list('ingresses', '').filter(other,
    other.metadata.namespace != request.namespace || other.metadata.name != request.?name.orValue(''))
rules:
# Every tenant's rules are gone through for each host.
- name: few
  require: "size(object.spec.?rules.orValue([])) <= 500"
  message: an Ingress may have at most 500 rules
- name: unique
  each: spec.rules
  when: "has(item.host)"
  require: "!variables.others.exists(other, other.spec.?rules.orValue([]).exists(rule, rule.?host.orValue('') == item.host))"
  message: "another Ingress has the host ${item.host}"
