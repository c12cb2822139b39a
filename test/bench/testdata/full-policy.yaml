# A policy that uses expressions, images, lineage and a requirement.
apiVersion: graft.sh/v1
kind: Policy
name: tenants
match:
- resources: [pods]
  namespaceSelector: {matchLabels: {tier: production}}
- resources: [pods]
  namespaceSelector: {matchLabels: {tier: test}}
  failurePolicy: Ignore
rules:
- name: stamp
  set: {metadata: {labels: {injected-by: graft}}}
- name: tracing
  when: "!('no-tracing' in object.metadata.?annotations.orValue({}))"
  sidecar:
    container: {name: agent, image: acme/agent:2}
    volumes: [{name: spool, emptyDir: {}}]
- name: tenant-id
  each: containers
  set: {env: [{name: TENANT_ID, value: "${namespaceObject.metadata.labels.tenant}"}]}
- name: requests
  each: containers
  default: {resources: {requests: {cpu: 50m, memory: 64Mi}}}
- name: mirror
  images: {docker.io: "registry.lan:5000/hub"}
- name: owner
  lineage: {}
- name: no-latest
  each: containers
  require: "image(container.image).digest != '' || !(image(container.image).tag in ['', 'latest'])"
  message: "${container.name}: pin the image to a version"
