# yaml-language-server: $schema=../../policy.schema.json
# Asks an outside service about each image. It is sent {"image": ...}, and answers
# {"allowed": true} or {"allowed": false, "reason": ...}. Put in your service, and
# caBundle if its CA is private. Create the Secret image-check in Graft's namespace, with
# the key token and the label graft.sh/token: "true".
apiVersion: graft.sh/v1
kind: Policy
name: image-check
calls:
  scanner:
    url: https://scanner.corp.example/v1/check
    tokenSecret: image-check
    timeout: 2s
    cacheFor: 5m
match:
- resources: [pods]
rules:
- name: allowed
  each: containers
  # An update that leaves the image alone need not wait for the service.
  when: >-
    oldObject == null || !['containers', 'initContainers', 'ephemeralContainers'].exists(list,
    oldObject.spec[?list].orValue([]).exists(old, old.name == container.name && old.image == container.image))
  require: "call('scanner', {'image': container.image}).allowed"
  message: "${container.image}: ${call('scanner', {'image': container.image}).?reason.orValue('not allowed')}"
- name: volumes
  each: spec.volumes
  when: "oldObject == null && has(item.image)"
  require: "call('scanner', {'image': item.image.reference}).allowed"
  message: "${item.image.reference}: ${call('scanner', {'image': item.image.reference}).?reason.orValue('not allowed')}"
