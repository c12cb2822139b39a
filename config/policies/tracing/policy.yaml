# yaml-language-server: $schema=../../policy.schema.json
# A tracing agent beside each Pod: mandatory in production, best-effort in test.
# Put in your agent's image.
apiVersion: graft.sh/v1
kind: Policy
name: tracing
match:
# An update could otherwise replace the agent's image.
- resources: [pods]
  operations: [CREATE, UPDATE]
  namespaceSelector: {matchLabels: {tier: production}}
  failurePolicy: Fail
- resources: [pods]
  operations: [CREATE]
  namespaceSelector: {matchLabels: {tier: test}}
  failurePolicy: Ignore
rules:
- name: agent
  sidecar:
    container:
      name: tracing-agent
      image: registry.example/tracing-agent:1.0
      # Unless its requests equal its limits, it would end a Pod's Guaranteed quality of service.
      resources:
        requests: {cpu: 50m, memory: 64Mi}
        limits: {cpu: 50m, memory: 64Mi}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
- name: endpoint
  when: "object.spec.?initContainers.orValue([]).exists(c, c.name == 'tracing-agent')"
  each: spec.containers
  default:
    env: [{name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://localhost:4317"}]
