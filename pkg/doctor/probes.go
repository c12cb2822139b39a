package doctor

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

// These are the requests that a cluster depends on, as its own parts send them.

const (
	system  = metav1.NamespaceSystem
	kubelet = "system:node:node"
	admin   = "admin"
)

func controller(name string) string {
	return "system:serviceaccount:kube-system:" + name + "-controller"
}

var (
	replicaSetController = controller("replicaset")

	creates = []apiserver.Operation{apiserver.Create}
	writes  = []apiserver.Operation{apiserver.Create, apiserver.Update}
	changes = []apiserver.Operation{apiserver.Create, apiserver.Update, apiserver.Delete}
)

// anywhere is the model of a user's request that could be about any object.
func anywhere(user string) probe {
	return probe{namespace: metav1.NamespaceDefault, name: "app", user: user, anywhere: true}
}

// each returns a probe like model for each resource and operation.
func each(model probe, operations []apiserver.Operation, spellings ...string) (probes []probe) {
	for _, spelling := range spellings {
		model.resource, _ = resource.Parse(spelling) // these are constants
		for _, model.operation = range operations {
			probes = append(probes, model)
		}
	}
	return probes
}

func systemPods() []probe {
	return slices.Concat(
		each(probe{namespace: system, user: replicaSetController, labels: map[string]string{"k8s-app": "kube-dns"}}, changes, "pods"),
		each(probe{namespace: system, user: controller("daemon-set"), labels: map[string]string{"k8s-app": "kube-proxy"}}, changes, "pods"))
}

// systemObjects leaves out what has a rule of its own.
func systemObjects() (probes []probe) {
	for _, t := range resource.Builtins() {
		if !t.ClusterScoped && !slices.Contains([]string{"pods", "leases", "endpointslices", "localsubjectaccessreviews"}, t.Resource) {
			probes = append(probes, each(probe{namespace: system, name: "coredns", user: "system:kube-controller-manager"}, changes, t.Name().String())...)
		}
	}
	return probes
}

func leaseWrites() []probe {
	return slices.Concat(
		each(probe{namespace: system, name: "kube-scheduler", user: "system:kube-scheduler"}, writes, "leases"),
		each(probe{namespace: "kube-node-lease", name: "node", user: kubelet}, writes, "leases"))
}

func (s *Snapshot) criticalRequests() []probe {
	node := probe{name: "node", user: kubelet, labels: map[string]string{"kubernetes.io/os": "linux", "kubernetes.io/hostname": "node"}}
	probes := slices.Concat(
		each(node, writes, "nodes"),
		each(node, writes[1:], "nodes/status"),
		each(probe{user: kubelet}, creates, "certificatesigningrequests"),
		each(probe{name: "csr", user: controller("certificate")}, writes[1:], "certificatesigningrequests/approval", "certificatesigningrequests/status"))
	// From 1.37 the API server keeps reviews from webhooks.
	if s.version == nil || s.version.LessThan(version.MajorMinor(1, 37)) {
		probes = append(probes, each(probe{user: kubelet}, creates, "tokenreviews", "subjectaccessreviews", "selfsubjectaccessreviews")...)
	}
	return probes
}

func bootstrapRBAC() (probes []probe) {
	model := probe{typicalName: true, user: "system:apiserver", labels: map[string]string{"kubernetes.io/bootstrapping": "rbac-defaults"}}
	for _, plural := range []string{"clusterroles", "clusterrolebindings"} {
		for _, model.name = range []string{"system:node", "system:kube-scheduler", "system:controller:replicaset-controller"} {
			probes = append(probes, each(model, writes, plural)...)
		}
	}
	return probes
}

func recoveryRequests() []probe {
	return slices.Concat(
		each(anywhere(kubelet), writes[1:], "pods/status"),
		each(anywhere("system:kube-scheduler"), creates, "pods/binding"),
		each(anywhere(admin), creates, "pods/eviction"),
		each(anywhere(controller("endpointslice")), writes, "endpointslices"))
}

// resources names what an answer's probes are about.
func (a answer) resources() string {
	var names []string
	for _, p := range a.probes {
		names = append(names, p.resource.Path())
	}
	return list(slices.Compact(names))
}

// namespaces returns where an answer's probes are.
func (a answer) namespaces() (names []string) {
	for _, p := range a.probes {
		names = append(names, p.namespace)
	}
	return slices.Compact(names)
}
