# yaml-language-server: $schema=../../policy.schema.json
# A tracing agent beside each Pod: mandatory in production, best-effort in test.
# Put in your agent's image.
apiVersion: graft.sh/v1
kind: Policy
name: tracing
match:
- resources: [pods]
  operations: [CREATE]
  namespaceSelector: {matchLabels: {tier: production}}
  failurePolicy: Fail
- resources: [pods]
  operations: [CREATE]
  namespaceSelector: {matchLabels: {tier: test}}
  failurePolicy: Ignore
rules:
- name: agent
  # A Pod with a budget of its own may have none left for the agent.
  when: "!has(object.spec.resources)"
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
