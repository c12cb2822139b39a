# yaml-language-server: $schema=../../policy.schema.json
# Pulls every image from a mirror. Put in your registry, and give each namespace
# the Secret mirror-pull.
apiVersion: graft.sh/v1
kind: Policy
name: mirror
match:
- resources: [pods]
rules:
- name: images
  images:
    docker.io: registry.example:5000/hub
    "*": registry.example:5000/other
- name: pull-secret
  default:
    spec:
      imagePullSecrets: [{name: mirror-pull}]
