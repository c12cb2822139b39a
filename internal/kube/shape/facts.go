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

// customListKeys guesses the keys of a custom resource's lists from their field names, since its
// schema is not known.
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
	"EnvVar":                  {"value", "valueFrom"},
	"Probe":                   {"exec", "httpGet", "tcpSocket", "grpc"},
	"IngressBackend":          {"service", "resource"},
	"ServiceBackendPort":      {"name", "number"},
	"PodDisruptionBudgetSpec": {"minAvailable", "maxUnavailable"},
	"LifecycleHandler":        {"exec", "httpGet", "tcpSocket", "sleep"},
}

// words lists the allowed values of some string types. It has only types that Kubernetes is unlikely
// to extend, since a new value would be refused.
var words = map[string][]string{
	"PullPolicy":         {"Always", "IfNotPresent", "Never"},
	"Protocol":           {"TCP", "UDP", "SCTP"},
	"DNSPolicy":          {"ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"},
	"TaintEffect":        {"NoSchedule", "PreferNoSchedule", "NoExecute"},
	"SeccompProfileType": {"RuntimeDefault", "Localhost", "Unconfined"},
}
