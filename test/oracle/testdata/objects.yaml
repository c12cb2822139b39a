# Valid objects of each kind. A workload's template and selector are added from pods.yaml.
{apiVersion: apps/v1, kind: Deployment, spec: {}}
---
{apiVersion: apps/v1, kind: Deployment, spec: {replicas: 0, strategy: {type: Recreate}, progressDeadlineSeconds: 20, paused: true}}
---
{apiVersion: apps/v1, kind: Deployment, spec: {minReadySeconds: 30, strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 2, maxUnavailable: 0}}}}
---
{apiVersion: apps/v1, kind: ReplicaSet, spec: {}}
---
{apiVersion: v1, kind: ReplicationController, spec: {}}
---
{apiVersion: apps/v1, kind: DaemonSet, spec: {}}
---
{apiVersion: apps/v1, kind: DaemonSet, spec: {updateStrategy: {type: OnDelete}}}
---
{apiVersion: apps/v1, kind: DaemonSet, spec: {updateStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}}}
---
{apiVersion: apps/v1, kind: StatefulSet, spec: {}}
---
apiVersion: apps/v1
kind: StatefulSet
spec:
  serviceName: s
  podManagementPolicy: Parallel
  updateStrategy: {type: OnDelete}
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
  ordinals: {start: 1}
  volumeClaimTemplates: [{metadata: {name: store}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
---
apiVersion: apps/v1
kind: StatefulSet
spec:
  updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1}}
  volumeClaimTemplates:
  - {metadata: {name: store}, spec: {storageClassName: fast, accessModes: [ReadWriteMany], resources: {requests: {storage: 2Gi}}}}
---
{apiVersion: batch/v1, kind: Job, spec: {}}
---
{apiVersion: batch/v1, kind: Job, spec: {parallelism: 2, suspend: true, ttlSecondsAfterFinished: 60, managedBy: corp.example/queue, podReplacementPolicy: Failed}}
---
apiVersion: batch/v1
kind: Job
spec:
  completionMode: Indexed
  completions: 3
  backoffLimitPerIndex: 1
  maxFailedIndexes: 1
  successPolicy: {rules: [{succeededCount: 1}]}
  podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}]}
---
{apiVersion: batch/v1, kind: Job, spec: {completionMode: Indexed, completions: 2}}
---
{apiVersion: batch/v1, kind: CronJob, spec: {schedule: "@daily", jobTemplate: {spec: {}}}}
---
apiVersion: batch/v1
kind: CronJob
spec:
  schedule: "0 * * * *"
  timeZone: Europe/Paris
  concurrencyPolicy: Forbid
  jobTemplate: {spec: {completionMode: Indexed, completions: 2, backoffLimitPerIndex: 1}}
---
{apiVersion: v1, kind: PodTemplate}
---
{apiVersion: v1, kind: Service, spec: {ports: [{port: 80}], selector: {app: a}}}
---
{apiVersion: v1, kind: Service, spec: {clusterIP: None, clusterIPs: [None], ports: [{name: dns, port: 53, protocol: UDP}], publishNotReadyAddresses: true}}
---
{apiVersion: v1, kind: Service, spec: {type: ExternalName, externalName: db.example}}
---
apiVersion: v1
kind: Service
spec:
  type: NodePort
  ports: [{name: http, port: 80, targetPort: web, appProtocol: http}]
  selector: {tier: web}
  sessionAffinity: ClientIP
  sessionAffinityConfig: {clientIP: {timeoutSeconds: 60}}
  ipFamilyPolicy: PreferDualStack
  internalTrafficPolicy: Local
---
{apiVersion: v1, kind: Service, spec: {type: ClusterIP, ports: [{port: 80}], sessionAffinity: ClientIP, externalIPs: [192.0.2.7], ipFamilies: [IPv4]}}
---
{apiVersion: v1, kind: Service, spec: {type: LoadBalancer, ports: [{port: 80}]}}
---
apiVersion: v1
kind: Service
spec:
  type: LoadBalancer
  ports: [{name: https, port: 443}]
  externalTrafficPolicy: Local
  allocateLoadBalancerNodePorts: false
  loadBalancerClass: corp.example/lb
  loadBalancerSourceRanges: [192.0.2.0/24]
  trafficDistribution: PreferClose
---
{apiVersion: v1, kind: PersistentVolumeClaim, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
spec:
  accessModes: [ReadOnlyMany]
  resources: {requests: {storage: 2Gi}}
  storageClassName: fast
  volumeMode: Block
  selector: {matchLabels: {disk: a}}
  dataSource: {kind: PersistentVolumeClaim, name: a}
---
apiVersion: v1
kind: PersistentVolumeClaim
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
  storageClassName: slow
  volumeName: disk
  volumeAttributesClassName: gold
  dataSourceRef: {kind: PersistentVolumeClaim, name: b}
---
{apiVersion: v1, kind: ConfigMap, data: {a: b}}
---
{apiVersion: v1, kind: ConfigMap, immutable: true, data: {c: d}, binaryData: {a: Yg==}}
---
{apiVersion: v1, kind: Secret, data: {a: Yg==}}
---
{apiVersion: v1, kind: Secret, type: kubernetes.io/basic-auth, immutable: true, data: {username: YQ==}}
---
{apiVersion: v1, kind: Secret, type: corp.example/own, data: {c: ZA==}}
---
{apiVersion: v1, kind: ServiceAccount}
---
{apiVersion: v1, kind: ServiceAccount, automountServiceAccountToken: false, imagePullSecrets: [{name: pull}]}
---
{apiVersion: v1, kind: ResourceQuota, spec: {hard: {pods: "100000"}, scopes: [NotTerminating]}}
---
{apiVersion: v1, kind: ResourceQuota, spec: {hard: {pods: "200000"}}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, spec: {ingressClassName: outer, defaultBackend: {service: {name: s, port: {number: 80}}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {annotations: {kubernetes.io/ingress.class: inner}}
spec:
  defaultBackend: {resource: {apiGroup: corp.example, kind: Bucket, name: b}}
  tls: [{hosts: [a.example], secretName: tls}]
  rules: [{host: a.example, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: s, port: {name: http}}}}]}}]
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, spec: {defaultBackend: {service: {name: s, port: {name: http}}}}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector: {}}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector: {matchLabels: {app: a}}, egress: [{ports: [{port: 53}]}]}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector: {}, policyTypes: [Egress], ingress: [{from: [{podSelector: {}}]}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, endpoints: []}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv6, endpoints: [], ports: [{name: http, port: 80}]}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, spec: {minAvailable: 1, selector: {matchLabels: {app: a}}}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, spec: {maxUnavailable: 10%, unhealthyPodEvictionPolicy: AlwaysAllow}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, roleRef: {kind: Role, name: a}, subjects: [{kind: User, name: ann}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: ServiceAccount, name: a}]}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}, maxReplicas: 3}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: b}
  minReplicas: 2
  maxReplicas: 9
  metrics: [{type: Resource, resource: {name: memory, target: {type: Utilization, averageUtilization: 50}}}]
  behavior: {scaleDown: {stabilizationWindowSeconds: 60}}
