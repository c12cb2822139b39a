# yaml-language-server: $schema=../../policy.schema.json
# Pulls every image from a mirror. Put in your registry. Create the Secret mirror-pull
# in Graft's namespace with the label graft.sh/copy=true, and every namespace gets a copy.
apiVersion: graft.sh/v1
kind: Policy
name: mirror
match:
- resources: [pods]
copies: [secrets/mirror-pull]
rules:
- name: images
  record: true
  images:
    docker.io: "registry.example:5000/hub"
    "*": "registry.example:5000/other"
- name: pull-secret
  default:
    spec:
      imagePullSecrets: [{name: mirror-pull}]
