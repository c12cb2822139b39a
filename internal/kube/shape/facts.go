package shape

// This file holds what the Go types of k8s.io/api do not say. Fields are named
// as Type.field; EphemeralContainer counts as Container.

// listKeys overrides or supplies patchMergeKey, by the type of the items.
var listKeys = map[string][]string{
	"ContainerPort":            {"containerPort", "protocol"},
	"ServicePort":              {"port", "protocol"},
	"Toleration":               {"key", "effect", "value"},
	"TopologySpreadConstraint": {"topologyKey", "whenUnsatisfiable"},
	"Sysctl":                   {"name"},
	"PodDNSConfigOption":       {"name"},
	"HTTPHeader":               {"name"},
	"PodReadinessGate":         {"conditionType"},
	"ContainerResizePolicy":    {"resourceName"},
}

// customListKeys keys the lists of custom resources, by field name.
var customListKeys = map[string][]string{
	"containers":       {"name"},
	"initContainers":   {"name"},
	"env":              {"name"},
	"volumes":          {"name"},
	"imagePullSecrets": {"name"},
	"volumeMounts":     {"mountPath"},
	"tolerations":      {"key", "effect", "value"},
}

var listsByValue = map[string]bool{
	"ObjectMeta.finalizers": true,
	"Capabilities.drop":     true,
	"Container.envFrom":     true,
}

var wholeTypes = map[string]bool{
	"EnvVar":          true,
	"Volume":          true,
	"VolumeMount":     true,
	"Toleration":      true,
	"SeccompProfile":  true,
	"AppArmorProfile": true,
}

// oneOf lists fields that exclude each other. So do the sources of a Volume.
var oneOf = map[string][]string{
	"EnvVar":           {"value", "valueFrom"},
	"Probe":            {"exec", "httpGet", "tcpSocket", "grpc"},
	"LifecycleHandler": {"exec", "httpGet", "tcpSocket", "sleep"},
}

// words lists the values of some string types, by type. Only those that no
// release is likely to extend are here.
var words = map[string][]string{
	"PullPolicy":         {"Always", "IfNotPresent", "Never"},
	"Protocol":           {"TCP", "UDP", "SCTP"},
	"DNSPolicy":          {"ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"},
	"TaintEffect":        {"NoSchedule", "PreferNoSchedule", "NoExecute"},
	"SeccompProfileType": {"RuntimeDefault", "Localhost", "Unconfined"},
}

// varies stands for a default that depends on the object or the cluster.
const varies = ""

// serverDefaults are in place before any webhook is called. Type.field.inner is
// for a default that a type gets in only one place.
var serverDefaults = map[string]string{
	"PodSpec.dnsPolicy":                               `"ClusterFirst"`,
	"PodSpec.restartPolicy":                           `"Always"`,
	"PodSpec.schedulerName":                           `"default-scheduler"`,
	"PodSpec.terminationGracePeriodSeconds":           `30`,
	"PodSpec.enableServiceLinks":                      varies,
	"PodSpec.serviceAccountName":                      varies,
	"PodSpec.priority":                                varies,
	"PodSpec.preemptionPolicy":                        varies,
	"Container.imagePullPolicy":                       varies,
	"Container.terminationMessagePath":                `"/dev/termination-log"`,
	"Container.terminationMessagePolicy":              `"File"`,
	"ContainerPort.protocol":                          `"TCP"`,
	"Probe.timeoutSeconds":                            `1`,
	"Probe.periodSeconds":                             `10`,
	"Probe.successThreshold":                          `1`,
	"Probe.failureThreshold":                          `3`,
	"HTTPGetAction.path":                              `"/"`,
	"HTTPGetAction.scheme":                            `"HTTP"`,
	"GRPCAction.service":                              `""`,
	"ObjectFieldSelector.apiVersion":                  `"v1"`,
	"ResourceFieldSelector.divisor":                   `"0"`,
	"ConfigMapVolumeSource.defaultMode":               `420`,
	"SecretVolumeSource.defaultMode":                  `420`,
	"DownwardAPIVolumeSource.defaultMode":             `420`,
	"ProjectedVolumeSource.defaultMode":               `420`,
	"ServiceAccountTokenProjection.expirationSeconds": `3600`,
	"HostPathVolumeSource.type":                       `""`,
	"ImageVolumeSource.pullPolicy":                    varies,
	"PersistentVolumeClaimSpec.volumeMode":            `"Filesystem"`,
	"ServiceSpec.type":                                `"ClusterIP"`,
	"ServiceSpec.sessionAffinity":                     `"None"`,
	"ServicePort.protocol":                            `"TCP"`,
	"ServicePort.targetPort":                          varies,
	"ServiceSpec.internalTrafficPolicy":               varies,
	"ServiceSpec.externalTrafficPolicy":               varies,
	"Job.spec.parallelism":                            `1`,
	"Job.spec.backoffLimit":                           `6`,
	"Job.spec.completionMode":                         `"NonIndexed"`,
	"Job.spec.suspend":                                `false`,
	"DeploymentSpec.strategy":                         `{"type":"RollingUpdate","rollingUpdate":{"maxUnavailable":"25%","maxSurge":"25%"}}`,
	"DaemonSetSpec.updateStrategy":                    `{"type":"RollingUpdate","rollingUpdate":{"maxUnavailable":1,"maxSurge":0}}`,
	"StatefulSetSpec.updateStrategy":                  `{"type":"RollingUpdate","rollingUpdate":{"partition":0}}`,
	"Secret.type":                                     `"Opaque"`,
	"DeploymentSpec.replicas":                         `1`,
	"DeploymentSpec.revisionHistoryLimit":             `10`,
	"DeploymentSpec.progressDeadlineSeconds":          `600`,
	"StatefulSetSpec.replicas":                        `1`,
	"StatefulSetSpec.revisionHistoryLimit":            `10`,
	"StatefulSetSpec.podManagementPolicy":             `"OrderedReady"`,
	"DaemonSetSpec.revisionHistoryLimit":              `10`,
	"ReplicaSetSpec.replicas":                         `1`,
	"CronJobSpec.concurrencyPolicy":                   `"Allow"`,
	"CronJobSpec.suspend":                             `false`,
	"CronJobSpec.successfulJobsHistoryLimit":          `3`,
	"CronJobSpec.failedJobsHistoryLimit":              `1`,
}
