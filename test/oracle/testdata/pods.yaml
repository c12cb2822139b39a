# Valid specs of Pods. Each also becomes the template of every kind of workload that can have it.
# Rules are drawn from these values, so a field that no sample has gets only plain values.
containers: [{name: app, image: "app:1"}]
---
restartPolicy: OnFailure
containers:
- name: app
  image: redis
  command: [run]
  args: [--fast]
  workingDir: /work
  env: [{name: A, value: a}, {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
  envFrom: [{configMapRef: {name: site}}]
  ports: [{name: http, containerPort: 80}]
  resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {cpu: "1", memory: 128Mi}}
  resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
  livenessProbe: {httpGet: {port: 80}}
  readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 3}
  startupProbe: {exec: {command: [up]}}
  lifecycle: {preStop: {sleep: {seconds: 20}}}
  volumeMounts: [{name: data, mountPath: /data}, {name: keys, mountPath: /keys/, readOnly: true}]
  imagePullPolicy: IfNotPresent
  terminationMessagePolicy: FallbackToLogsOnError
initContainers: [{name: migrate, image: "acme/migrate"}]
volumes: [{name: data, emptyDir: {}}, {name: keys, secret: {secretName: keys}}]
imagePullSecrets: [{name: pull}]
tolerations: [{key: pool, value: apps, effect: NoSchedule}]
nodeSelector: {pool: apps}
hostAliases: [{ip: 192.0.2.1, hostnames: [db]}]
readinessGates: [{conditionType: corp.example/ready}]
---
restartPolicy: Never
terminationGracePeriodSeconds: 5
activeDeadlineSeconds: 60
containers: [{name: app, image: "app:1", imagePullPolicy: Never, resources: {limits: {cpu: 10m, memory: 16Mi}}}]
schedulingGates: [{name: corp.example/quota}]
automountServiceAccountToken: false
---
hostNetwork: true
hostPID: true
hostIPC: true
dnsPolicy: ClusterFirstWithHostNet
priorityClassName: urgent
containers:
- name: app
  image: "app:1"
  ports: [{containerPort: 80}]
  securityContext: {privileged: true, runAsUser: 0, capabilities: {add: [SYS_ADMIN]}}
  volumeMounts: [{name: host, mountPath: /host, mountPropagation: Bidirectional}]
- {name: second, image: "app:1", ports: [{name: http, containerPort: 81}]}
volumes: [{name: host, hostPath: {path: /}}]
tolerations: [{operator: Exists}]
---
hostUsers: false
shareProcessNamespace: true
serviceAccountName: runner
os: {name: linux}
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  fsGroup: 2000
  fsGroupChangePolicy: OnRootMismatch
  supplementalGroups: [5]
  seccompProfile: {type: RuntimeDefault}
  appArmorProfile: {type: RuntimeDefault}
  sysctls: [{name: net.ipv4.tcp_syncookies, value: "1"}, {name: kernel.shm_rmid_forced, value: "1"}]
containers:
- name: app
  image: "quay.example/team/app:1"
  ports: [{containerPort: 80, hostPort: 8080}]
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    runAsNonRoot: true
    procMount: Unmasked
    capabilities: {drop: [ALL]}
    seccompProfile: {type: Localhost, localhostProfile: app.json}
initContainers: [{name: proxy, image: "proxy:1", restartPolicy: Always, ports: [{containerPort: 15000}]}]
---
os: {name: windows}
nodeSelector: {kubernetes.io/os: windows}
securityContext: {windowsOptions: {runAsUserName: ContainerUser}}
containers: [{name: app, image: "app:1", securityContext: {windowsOptions: {runAsUserName: ContainerUser}}}]
---
resources: {limits: {cpu: "1", memory: 1Gi}}
runtimeClassName: sandbox
containers:
- {name: app, image: "app:1", resources: {requests: {cpu: 100m, memory: 64Mi}}}
- {name: second, image: "app:1", ports: [{containerPort: 80}]}
- {name: third, image: "app:1", ports: [{containerPort: 80}]}
---
dnsPolicy: None
dnsConfig: {nameservers: [192.0.2.53], options: [{name: ndots, value: "2"}]}
hostname: web
subdomain: shop
setHostnameAsFQDN: true
schedulerName: other
enableServiceLinks: false
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: In, values: [apps]}]}]
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
    - {weight: 1, podAffinityTerm: {topologyKey: zone, labelSelector: {matchLabels: {app: a}}}}
topologySpreadConstraints:
- {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, minDomains: 2, labelSelector: {matchLabels: {app: a}}, matchLabelKeys: [rev]}
resourceClaims: [{name: gpu, resourceClaimName: gpu}]
containers:
- name: app
  image: "app@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
  resources: {limits: {corp.example/gpu: "1"}, claims: [{name: gpu}]}
  volumeDevices: [{name: disk, devicePath: /data}]
volumes: [{name: disk, persistentVolumeClaim: {claimName: disk}}]
---
nodeName: node
serviceAccount: runner
restartPolicy: OnFailure
topologySpreadConstraints:
- {maxSkew: 2, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {rev: r1}}}
- {maxSkew: 2, topologyKey: rack, whenUnsatisfiable: ScheduleAnyway}
containers: [{name: app, image: "app:1", livenessProbe: {grpc: {port: 9}}, volumeMounts: [{name: keys, mountPath: /keys}]}]
volumes:
- {name: keys, projected: {sources: [{serviceAccountToken: {path: token}}]}}
- {name: data, configMap: {name: data}}
