# Pods that are made to meet the safeguards, and the policies of export.yaml.
metadata:
  labels: {app: shop, team: red, old/a: b, old/c: d}
  annotations: {level: "it's \"${debug}\"\\ \n é", size: "128Mi", graft.sh/original-images: '{"gone": "a:1", "mirrored": "redis:6"}'}
spec:
  initContainers: [{name: migrate, image: "ghcr.example/acme/migrate:latest", securityContext: {privileged: true}}]
  containers:
  - name: app
    image: redis:7
    args: [--config, a.yaml, --fast]
    ports: [{containerPort: 80}]
    resources: {limits: {cpu: 20m, memory: 1Gi}}
    env:
    - {name: URL, value: "$(ENDPOINT)/v1 $(OTEL_EXPORTER_OTLP_ENDPOINT) $(TENANT_ID)"}
    - {name: JAVA_TOOL_OPTIONS, value: "-Xmx1g\u00a0-ea "}
    - {name: PATH, value: "/bin: /usr/bin:"}
    - {name: DEBUG, value: "1"}
    - {name: DEBUG, value: "2"}
    volumeMounts: [{name: data, mountPath: /etc/./x/../company-ca/}]
  - {name: mirrored, image: "mirror.example/hub/library/redis:6", env: [{name: JAVA_TOOL_OPTIONS, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]}
  volumes: [{name: data, emptyDir: {sizeLimit: "1073741824"}}]
  tolerations: [{key: forever, operator: Exists, effect: NoExecute, tolerationSeconds: 9223372036854775807}]
---
metadata: {labels: {app: plain}}
spec:
  containers: [{name: app, image: "app:1", securityContext: {runAsUser: 0}, env: [{name: ENDPOINT, value: mine}]}]
  volumes: [{name: data, secret: {secretName: mine}}]
---
# It has variables from envFrom, and brings containers with the names of sidecars.
metadata: {labels: {app: own, runtime: java}}
spec:
  containers:
  - name: app
    image: "app:1"
    command: [run]
    env: [{name: PATH, valueFrom: {secretKeyRef: {name: keys, key: PATH, optional: true}}}]
    envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: keys}, prefix: JAVA_}, {configMapRef: {name: other}, prefix: HTTP}]
    resources: {limits: {cpu: 20m, kubernetes.io/batch-cpu: "1"}}
  - {name: agent, image: "mirror.example/hub/library/agent:0", command: [sleep], args: [inf]}
  - {name: proxy, image: "acme/proxy:0"}
  - {name: tracing-agent, image: "registry.example/tracing-agent:0.9", args: ["--off"]}
  - {name: shipper, image: "acme/shipper:2"}
---
metadata:
  labels: {exempt: "yes"}
  annotations:
    size: not a size
    graft.sh/original-images: '{"a": "\u0061"}'
    container.apparmor.security.beta.kubernetes.io/a: unconfined
    seccomp.security.alpha.kubernetes.io/pod: unconfined
spec:
  hostNetwork: true
  containers:
  - {name: a, image: "localhost/a", ports: [{containerPort: 9000}]}
  - {name: b, image: "index.docker.io/redis"}
  - {name: c, image: "docker.io/redis:7"}
  - {name: d, image: "Host/a:V1"}
  - {name: e, image: "[::1]:5000/a"}
  - {name: f, image: "a_b.c/d"}
  - {name: g, image: "UPPER"}
  - {name: h, image: "sha256:0123456789ab"}
  - {name: i, image: "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"}
  - {name: j, image: "a@sha256:abc"}
  - {name: k, image: "auto"}
  - {name: l, image: "registry.k8s.io/pause:3"}
  - {name: m, image: "quay.example/team"}
  - {name: "n", image: "quay.example/teams/a__b.c--d:1"}
  - {name: o, image: "localhost:5000"}
  - {name: p, image: "a:1/b:2"}
  - {name: q, image: "a//b"}
  - {name: r, image: "a:b:c"}
  - {name: s, image: "DOCKER.IO/a"}
  - {name: t, image: "a@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"}
---
metadata: {annotations: {level: ""}}
spec:
  resources: {requests: {cpu: 100m}, limits: {cpu: 120m}}
  initContainers: [{name: tracing-agent, image: "mine:1", restartPolicy: Always}]
  containers: [{name: app, image: "app:1", resources: {requests: {cpu: 100m}}, securityContext: {capabilities: {add: [CAP_SYS_ADMIN]}}}]
  securityContext: {runAsUser: 0}
---
metadata: {}
spec:
  containers: [{name: app, image: "app:1"}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: In, values: [windows]}]}]
---
metadata: {labels: {runtime: java}}
spec:
  restartPolicy: Never
  initContainers: [{name: setup, image: "app:1"}, {name: proxy, image: "acme/proxy:1", restartPolicy: Always}, {name: second, image: "a:2"}]
  containers:
  - name: agent
    image: "agent:1"
    envFrom: [{configMapRef: {name: settings}}]
    env: [{name: PATH, value: /bin}, {name: PATH, valueFrom: {configMapKeyRef: {name: settings, key: PATH, optional: true}}}]
---
metadata: {}
spec:
  containers: [{name: app, image: "app:1"}, {name: agent, image: "other:1"}, {name: proxy, image: "mine/proxy:1"}, {name: second, image: "b:1"}]
