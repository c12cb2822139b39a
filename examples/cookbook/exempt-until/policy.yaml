apiVersion: graft.sh/v1
kind: Policy
name: exempt-until
match:
- resources: [pods]
exempt:
- {namespaces: [legacy], rules: [no-latest], until: 2027-03-31, reason: being rebuilt}
rules:
- name: no-latest
  each: containers
  require: "image(container.image).digest != '' || !(image(container.image).tag in ['', 'latest'])"
  message: "${container.name}: pin the image to a version"
