apiVersion: graft.sh/v1
kind: Policy
name: shop
match:
- resources: [pods]
  namespaceSelector: {matchLabels: {team: shop}}
rules:
- name: label
  set: {metadata: {labels: {grafted: "1"}}}
