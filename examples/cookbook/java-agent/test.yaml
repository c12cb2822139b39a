# yaml-language-server: $schema=../../../config/test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
cases:
- name: the agent joins the options that are there
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, labels: {runtime: java}}
    spec:
      containers:
      - {name: a, image: "app:1", env: [{name: JAVA_TOOL_OPTIONS, value: -Xmx1g}]}
      - {name: b, image: "app:1"}
  want:
    outcome: allow
    object:
      spec:
        initContainers: [{name: copy-agent}]
        containers:
        - env: [{value: "-Xmx1g -javaagent:/agent/agent.jar"}]
        - env: [{value: "-javaagent:/agent/agent.jar"}]
- name: options from a ConfigMap are kept too
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, labels: {runtime: java}}
    spec:
      containers:
      - name: a
        image: app:1
        env: [{name: JAVA_TOOL_OPTIONS, valueFrom: {configMapKeyRef: {name: jvm, key: options}}}]
  want:
    outcome: allow
    object:
      spec:
        containers:
        - env:
          - {value: null, valueFrom: {configMapKeyRef: {name: jvm}}}
          - {name: JAVA_TOOL_OPTIONS, value: "$(JAVA_TOOL_OPTIONS) -javaagent:/agent/agent.jar"}
