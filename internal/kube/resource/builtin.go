package resource

// A Type describes a resource that every supported cluster has.
type Type struct {
	Group, Version, Resource, Kind string
	// Short is kubectl's abbreviation, if there is one.
	Short string
	// ClusterScoped is set for resources that live in no namespace.
	ClusterScoped bool
	// Subresources are those that admission sees, separated by spaces.
	Subresources string
}

// builtins lets policies load without a cluster. A test compares it with a real API server's
// discovery. Where two resources share a name, the first wins, as in kubectl.
var builtins = []Type{
	{"", "v1", "bindings", "Binding", "", false, ""},
	{"", "v1", "configmaps", "ConfigMap", "cm", false, ""},
	{"", "v1", "endpoints", "Endpoints", "ep", false, ""},
	{"", "v1", "events", "Event", "ev", false, ""},
	{"", "v1", "limitranges", "LimitRange", "limits", false, ""},
	{"", "v1", "namespaces", "Namespace", "ns", true, "finalize status"},
	{"", "v1", "nodes", "Node", "no", true, "proxy status"},
	{"", "v1", "persistentvolumeclaims", "PersistentVolumeClaim", "pvc", false, "status"},
	{"", "v1", "persistentvolumes", "PersistentVolume", "pv", true, "status"},
	{"", "v1", "pods", "Pod", "po", false, "attach binding ephemeralcontainers eviction exec portforward proxy resize status"},
	{"", "v1", "podtemplates", "PodTemplate", "", false, ""},
	{"", "v1", "replicationcontrollers", "ReplicationController", "rc", false, "scale status"},
	{"", "v1", "resourcequotas", "ResourceQuota", "quota", false, "status"},
	{"", "v1", "secrets", "Secret", "", false, ""},
	{"", "v1", "serviceaccounts", "ServiceAccount", "sa", false, "token"},
	{"", "v1", "services", "Service", "svc", false, "proxy status"},
	{"apps", "v1", "controllerrevisions", "ControllerRevision", "", false, ""},
	{"apps", "v1", "daemonsets", "DaemonSet", "ds", false, "status"},
	{"apps", "v1", "deployments", "Deployment", "deploy", false, "scale status"},
	{"apps", "v1", "replicasets", "ReplicaSet", "rs", false, "scale status"},
	{"apps", "v1", "statefulsets", "StatefulSet", "sts", false, "scale status"},
	{"autoscaling", "v2", "horizontalpodautoscalers", "HorizontalPodAutoscaler", "hpa", false, "status"},
	{"batch", "v1", "cronjobs", "CronJob", "cj", false, "status"},
	{"batch", "v1", "jobs", "Job", "", false, "status"},
	{"admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations", "MutatingWebhookConfiguration", "", true, ""},
	{"admissionregistration.k8s.io", "v1", "validatingwebhookconfigurations", "ValidatingWebhookConfiguration", "", true, ""},
	{"apiextensions.k8s.io", "v1", "customresourcedefinitions", "CustomResourceDefinition", "crd", true, "status"},
	{"apiregistration.k8s.io", "v1", "apiservices", "APIService", "", true, "status"},
	{"authentication.k8s.io", "v1", "selfsubjectreviews", "SelfSubjectReview", "", true, ""},
	{"authentication.k8s.io", "v1", "tokenreviews", "TokenReview", "", true, ""},
	{"authorization.k8s.io", "v1", "localsubjectaccessreviews", "LocalSubjectAccessReview", "", false, ""},
	{"authorization.k8s.io", "v1", "selfsubjectaccessreviews", "SelfSubjectAccessReview", "", true, ""},
	{"authorization.k8s.io", "v1", "selfsubjectrulesreviews", "SelfSubjectRulesReview", "", true, ""},
	{"authorization.k8s.io", "v1", "subjectaccessreviews", "SubjectAccessReview", "", true, ""},
	{"certificates.k8s.io", "v1", "certificatesigningrequests", "CertificateSigningRequest", "csr", true, "approval status"},
	{"coordination.k8s.io", "v1", "leases", "Lease", "", false, ""},
	{"discovery.k8s.io", "v1", "endpointslices", "EndpointSlice", "", false, ""},
	{"events.k8s.io", "v1", "events", "Event", "ev", false, ""},
	{"flowcontrol.apiserver.k8s.io", "v1", "flowschemas", "FlowSchema", "", true, "status"},
	{"flowcontrol.apiserver.k8s.io", "v1", "prioritylevelconfigurations", "PriorityLevelConfiguration", "", true, "status"},
	{"networking.k8s.io", "v1", "ingressclasses", "IngressClass", "", true, ""},
	{"networking.k8s.io", "v1", "ingresses", "Ingress", "ing", false, "status"},
	{"networking.k8s.io", "v1", "networkpolicies", "NetworkPolicy", "netpol", false, ""},
	{"node.k8s.io", "v1", "runtimeclasses", "RuntimeClass", "", true, ""},
	{"policy", "v1", "poddisruptionbudgets", "PodDisruptionBudget", "pdb", false, "status"},
	{"rbac.authorization.k8s.io", "v1", "clusterrolebindings", "ClusterRoleBinding", "", true, ""},
	{"rbac.authorization.k8s.io", "v1", "clusterroles", "ClusterRole", "", true, ""},
	{"rbac.authorization.k8s.io", "v1", "rolebindings", "RoleBinding", "", false, ""},
	{"rbac.authorization.k8s.io", "v1", "roles", "Role", "", false, ""},
	{"scheduling.k8s.io", "v1", "priorityclasses", "PriorityClass", "pc", true, ""},
	{"storage.k8s.io", "v1", "csidrivers", "CSIDriver", "", true, ""},
	{"storage.k8s.io", "v1", "csinodes", "CSINode", "", true, ""},
	{"storage.k8s.io", "v1", "csistoragecapacities", "CSIStorageCapacity", "", false, ""},
	{"storage.k8s.io", "v1", "storageclasses", "StorageClass", "sc", true, ""},
	{"storage.k8s.io", "v1", "volumeattachments", "VolumeAttachment", "", true, "status"},
}

// The resources that Graft treats specially.
var (
	Pods                = Name{Resource: "pods"}
	EphemeralContainers = Name{Resource: "pods", Subresource: "ephemeralcontainers"}
	Resize              = Name{Resource: "pods", Subresource: "resize"}
	Namespaces          = Name{Resource: "namespaces"}
	Secrets             = Name{Resource: "secrets"}
	ConfigMaps          = Name{Resource: "configmaps"}
	ServiceAccounts     = Name{Resource: "serviceaccounts"}
	ReplicaSets         = Name{Group: "apps", Resource: "replicasets"}
	RuntimeClasses      = Name{Group: "node.k8s.io", Resource: "runtimeclasses"}
	CRDs                = Name{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}
)

// Workloads returns the built-in resources that create Pods from a template.
func Workloads() []Name {
	return []Name{
		{Resource: "replicationcontrollers"},
		{Group: "apps", Resource: "daemonsets"},
		{Group: "apps", Resource: "deployments"},
		ReplicaSets,
		{Group: "apps", Resource: "statefulsets"},
		{Group: "batch", Resource: "cronjobs"},
		{Group: "batch", Resource: "jobs"},
	}
}

// APIPath returns the path under which the API server serves a type's group and version.
func APIPath(t Type) string {
	if t.Group == "" {
		return "/api/" + t.Version
	}
	return "/apis/" + t.Group + "/" + t.Version
}
