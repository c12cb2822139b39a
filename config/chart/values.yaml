# With false the chart makes nothing, as when it is a subchart that is turned off.
enabled: true

global:
  # If set, this takes the place of the registry in image.repository.
  imageRegistry: ""

replicas: 2

image:
  repository: graft
  # Empty means the chart's appVersion.
  tag: ""
  # Such as sha256:..., to pin the image.
  digest: ""
  pullPolicy: IfNotPresent
# Such as [{name: registry}].
imagePullSecrets: []

# For every object, and for the replicas' Pods. No selector goes by them.
commonLabels: {}
podLabels: {}
podAnnotations: {}

# No CPU limit: throttling would slow every write in the cluster.
resources:
  requests: {cpu: 100m, memory: 64Mi}
  limits: {memory: 256Mi}

# Keep it at least 5 above --drain-timeout, which is 20s unless extraArgs change it.
terminationGracePeriodSeconds: 30

# A system-* class also gets the ResourceQuota that GKE demands for it.
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
# A replica leaves a lost node after 5 seconds, unless this list names the taints
# node.kubernetes.io/unreachable and node.kubernetes.io/not-ready.
tolerations:
- {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
# If set, these replace the soft preference for control-plane nodes and the soft
# spreading over nodes and zones.
affinity: {}
topologySpreadConstraints: []

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 6
  targetCPUUtilization: 80

ports:
  webhook: 9443
  probes: 8081
  metrics: 8080
# For a control plane that cannot reach the Pod network. Each replica then needs a
# node of its own, and a rollout stops one replica before it starts the next.
hostNetwork: false
# PreferSameZone, PreferClose or PreferSameNode. Left out where the cluster lacks it.
trafficDistribution: ""

certificates:
  # Durations such as 720h. Empty means Graft's default.
  caLifetime: ""
  certLifetime: ""
  caSettle: ""
  caGrace: ""
  # The name of a Secret that someone else keeps. Graft then issues nothing.
  externalSecret: ""

# Names, or prefixes such as tools-*, beside Graft's own and the system's.
excludeNamespaces: []
excludePlatformNamespaces: true
# While no replica answers, admit a network plugin's Pods, so that it can start.
admitNodeCriticalPods: true

# Refuses updates that would wipe the caBundle or the entries, and keeps the names of
# excluded namespaces for administrators.
guard:
  enabled: true
# A ServiceMonitor, alert rules and a Grafana dashboard. Needs the Prometheus Operator.
monitoring:
  enabled: false
  labels: {}
networkPolicy:
  enabled: false
  # Who may reach the webhook. Empty means all. Under konnectivity, as on GKE and AKS, calls
  # come from its agents and not from the control plane: see docs/reference/security.md.
  webhookFrom: []
  metricsFrom:
  - namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: monitoring

# Name the rules that change an object in its annotation graft.sh/changed-by.
recordChanges: false

# The ready-made policies, each with its roles. Give true, or the values that are shown.
presets: {}
#  baseline: true
#  default-requests: true
#  lineage: true             # or lineage-flux, or lineage-cozystack
#  restricted: true
#  tenant-id: true
#  tracing:
#    image: registry.example/tracing-agent:1.0
#  image-check:
#    url: https://scanner.corp.example/v1/check
#    caBundle: ""            # PEM, if its CA is private
#    token: ""
#  mirror:
#    registry: registry.example:5000
#    username: ""            # with password, a login that can only pull: every namespace gets it
#    password: ""
#    pullSecret: ""          # or the name of your own Secret, with the label graft.sh/copy=true
#  company-network:
#    proxy: http://proxy.corp.example:3128
#    noProxy: []             # beside the cluster's names and the private ranges
#    ca: ""                  # PEM; without it, create the ConfigMap company-ca yourself
#    namespaceSelector: {}   # {} is all; the default is those with the label company-network=true

rbac:
  # More rules for the ClusterRole, as graft rbac prints them.
  extraRules: []

# More flags for graft serve, and volumes for those that name a file.
extraArgs: []
extraVolumes: []
extraVolumeMounts: []

# Policy files by name, each as text or as YAML, with no ConfigMap around it:
#   helm upgrade graft CHART -n graft-system --reuse-values --set-file policies.shop=shop.yaml
policies: {}
