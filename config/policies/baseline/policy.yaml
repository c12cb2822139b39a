# yaml-language-server: $schema=../../policy.schema.json
# Rules for every Pod. Try it first with mode: Warn.
apiVersion: graft.sh/v1
kind: Policy
name: baseline
lookups: [secrets]
match:
- resources: [pods]
rules:
- name: requests
  each: containers
  # A debug container cannot have resources.
  when: "request.?subResource.orValue('') != 'ephemeralcontainers'"
  require: "['cpu', 'memory'].all(r, r in container.?resources.?requests.orValue({}))"
  message: "${container.name}: request cpu and memory"
- name: no-latest
  each: containers
  require: "image(container.image).digest != '' || !(image(container.image).tag in ['', 'latest'])"
  message: "${container.name}: pin the image to a version"
- name: pull-policy
  each: containers
  require: "container.imagePullPolicy != 'Never'"
  message: "${container.name}: imagePullPolicy must not be Never"
- name: not-privileged
  each: containers
  require: "!container.?securityContext.?privileged.orValue(false)"
  message: "${container.name}: must not be privileged"
- name: pull-secret
  each: spec.imagePullSecrets
  require: "lookup('secrets', request.namespace, item.?name.orValue('')).hasValue()"
  message: "the pull secret ${item.name} does not exist in ${request.namespace}"
- name: approved-namespace
  # Without this, the rule would also freeze the Pods that a namespace already has.
  when: "request.operation == 'CREATE'"
  require: "namespaceObject.metadata.labels[?'approved'].orValue('') == 'true'"
  message: "namespace ${request.namespace} lacks the label approved=true"
