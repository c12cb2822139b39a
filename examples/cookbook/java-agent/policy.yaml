apiVersion: graft.sh/v1
kind: Policy
name: java-agent
match:
- resources: [pods]
  operations: [CREATE]
  objectSelector: {matchLabels: {runtime: java}}
rules:
- name: copy
  default:
    spec:
      volumes: [{name: agent, emptyDir: {}}]
      initContainers:
      - name: copy-agent
        image: acme/java-agent:2
        command: [cp, /agent.jar, /agent/]
        volumeMounts: [{name: agent, mountPath: /agent}]
- name: load
  each: spec.containers
  append:
    volumeMounts: [{name: agent, mountPath: /agent, readOnly: true}]
    env: [{name: JAVA_TOOL_OPTIONS, value: "-javaagent:/agent/agent.jar"}]
