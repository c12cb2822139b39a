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
