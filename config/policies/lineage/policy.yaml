# yaml-language-server: $schema=../../policy.schema.json
# Labels objects with the application that owns them.
apiVersion: graft.sh/v1
kind: Policy
name: lineage
match:
- resources: [pods, secrets, services, persistentvolumeclaims, ingresses]
rules:
- name: owner
  lineage: {}
