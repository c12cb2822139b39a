apiVersion: graft.sh/v1
kind: Policy
name: tuned-sidecar
match:
- resources: [pods]
  operations: [CREATE]
variables:
- {name: notes, expression: "object.metadata.?annotations.orValue({})"}
when: "variables.notes[?'logs.example/inject'].orValue('true') == 'true'"
rules:
- name: shipper
  sidecar:
    container:
      name: shipper
      image: acme/shipper:3
      args: ["--level=${variables.notes[?'logs.example/level'].orValue('info')}"]
      resources:
        requests: {memory: "${variables.notes[?'logs.example/memory'].orValue('32Mi')}"}
