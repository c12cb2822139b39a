apiVersion: graft.sh/v1
kind: Policy
name: image-pattern
match:
- resources: [pods]
rules:
- name: regional
  each: containers
  set:
    image: '${regex.replace(container.image, r"^(\w+)\.gcr\.io/", r"registry.example/gcr-\1/")}'
