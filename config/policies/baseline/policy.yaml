# yaml-language-server: $schema=../../policy.schema.json
# Rules for every Pod. Try it first with mode: Warn.
apiVersion: graft.sh/v1
kind: Policy
name: baseline
match:
- resources: [pods]
rules:
- name: requests
  each: containers
  # A debug container cannot have resources.
  when: "request.?subResource.orValue('') != 'ephemeralcontainers'"
  require: >-
    ['cpu', 'memory'].all(r, r in container.?resources.?requests.orValue({}) ||
    r in object.spec.?resources.?requests.orValue({}) || r in object.spec.?resources.?limits.orValue({}))
  message: "${container.name}: request cpu and memory"
- name: no-latest
  each: containers
  require: "image(container.image).digest != '' || !(image(container.image).tag in ['', 'latest'])"
  message: "${container.name}: pin the image to a version"
- name: pull-policy
  each: containers
  require: "container.imagePullPolicy != 'Never'"
  message: "${container.name}: imagePullPolicy must not be Never"
- name: image-volumes
  each: spec.volumes
  when: "has(item.image)"
  require: >-
    item.image.?pullPolicy.orValue('') != 'Never' && [image(item.image.?reference.orValue(''))].all(name,
    name.digest != '' || !(name.tag in ['', 'latest']))
  message: "volume ${item.name}: pin the image to a version, and let it be pulled"
- name: not-privileged
  each: containers
  require: "!container.?securityContext.?privileged.orValue(false)"
  message: "${container.name}: must not be privileged"
