# yaml-language-server: $schema=../../../config/test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
cases:
- name: it can be added
  object: {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tier: test}}}
  oldObject: {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {}}}
  want: {outcome: allow}
- name: other labels can change
  object: {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tier: test, team: a}}}
  oldObject: {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tier: test}}}
  want: {outcome: allow}
- name: it cannot change
  object: {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tier: production}}}
  oldObject: {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tier: test}}}
  want: {outcome: deny, message: cannot change}
- name: it cannot be removed
  object: {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {}}}
  oldObject: {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tier: test}}}
  want: {outcome: deny}
