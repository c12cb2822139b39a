apiVersion: graft.sh/v1
kind: Policy
name: proxy-first
match:
- resources: [pods]
  operations: [CREATE]
rules:
- name: proxy
  first: true
  sidecar:
    container: {name: proxy, image: "acme/proxy:1"}
