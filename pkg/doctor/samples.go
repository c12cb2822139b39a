package doctor

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

// These samples imitate the requests that a cluster depends on, with the users that really send them.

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
	updates = []apiserver.Operation{apiserver.Update}
	writes  = []apiserver.Operation{apiserver.Create, apiserver.Update}
	changes = []apiserver.Operation{apiserver.Create, apiserver.Update, apiserver.Delete}
)

// anywhere returns a model for [each]: a request by user about any object in any namespace.
func anywhere(user string) sample {
	return sample{namespace: metav1.NamespaceDefault, name: "app", user: user, anywhere: true}
}

// each returns a sample like model for each resource and operation.
func each(model sample, operations []apiserver.Operation, spellings ...string) (samples []sample) {
	for _, spelling := range spellings {
		model.resource, _ = resource.Parse(spelling) // cannot fail: the spellings are fixed in this package
		for _, operation := range operations {
			model.operation = operation
			samples = append(samples, model)
		}
	}
	return samples
}

func systemPods() []sample {
	dns := sample{namespace: system, user: replicaSetController, labels: map[string]string{"k8s-app": "kube-dns"}}
	proxy := sample{namespace: system, user: controller("daemon-set"), labels: map[string]string{"k8s-app": "kube-proxy"}}
	return slices.Concat(each(dns, changes, "pods"), each(proxy, changes, "pods"))
}

// systemObjects returns writes in kube-system, without the resources that other rules cover.
func systemObjects() (samples []sample) {
	model := sample{namespace: system, name: "coredns", user: "system:kube-controller-manager"}
	for _, t := range resource.Builtins() {
		if !t.ClusterScoped && !slices.Contains([]string{"pods", "leases", "endpointslices", "localsubjectaccessreviews"}, t.Resource) {
			samples = append(samples, each(model, changes, t.Name().String())...)
		}
	}
	return samples
}

func leaseWrites() []sample {
	return slices.Concat(
		each(sample{namespace: system, name: "kube-scheduler", user: "system:kube-scheduler"}, writes, "leases"),
		each(sample{namespace: "kube-node-lease", name: "node", user: kubelet}, writes, "leases"))
}

func (s *Snapshot) criticalRequests() []sample {
	node := sample{name: "node", user: kubelet, labels: map[string]string{"kubernetes.io/os": "linux", "kubernetes.io/hostname": "node"}}
	samples := slices.Concat(
		each(node, writes, "nodes"),
		each(node, updates, "nodes/status"),
		each(sample{user: kubelet}, creates, "certificatesigningrequests"),
		each(sample{name: "csr", user: controller("certificate")}, updates,
			"certificatesigningrequests/approval", "certificatesigningrequests/status"))
	// From 1.37 the API server no longer sends token and access reviews to webhooks.
	if s.version == nil || s.version.LessThan(version.MajorMinor(1, 37)) {
		reviews := each(sample{user: kubelet}, creates, "tokenreviews", "subjectaccessreviews", "selfsubjectaccessreviews")
		samples = append(samples, reviews...)
	}
	return samples
}

// startupRequests returns what an API server writes as it starts, and what installs a network plugin or an API.
func startupRequests() []sample {
	own := func(name string, labels map[string]string) sample {
		return sample{namespace: metav1.NamespaceDefault, name: name, typicalName: true, user: "system:apiserver", labels: labels}
	}
	managed := map[string]string{"kube-aggregator.kubernetes.io/automanaged": "onstart"}
	return slices.Concat(
		each(own("system-node-critical", nil), creates, "priorityclasses"),
		each(sample{name: "ippools.crd.projectcalico.org", user: admin}, writes, "customresourcedefinitions"),
		each(own("v1.apps", managed), writes, "apiservices"),
		each(own("v1.apps", managed), updates, "apiservices/status"),
		each(own(system, nil), creates, "namespaces"),
		each(own("kubernetes", map[string]string{"component": "apiserver", "provider": "kubernetes"}), writes, "services"))
}

func bootstrapRBAC() (samples []sample) {
	model := sample{typicalName: true, user: "system:apiserver", labels: map[string]string{"kubernetes.io/bootstrapping": "rbac-defaults"}}
	for _, plural := range []string{"clusterroles", "clusterrolebindings"} {
		for _, name := range []string{"system:node", "system:kube-scheduler", "system:controller:replicaset-controller"} {
			model.name = name
			samples = append(samples, each(model, writes, plural)...)
		}
	}
	return samples
}

func recoveryRequests() []sample {
	return slices.Concat(
		each(anywhere(kubelet), updates, "pods/status"),
		each(anywhere("system:kube-scheduler"), creates, "pods/binding"),
		each(anywhere(admin), creates, "pods/eviction"),
		each(anywhere(controller("endpointslice")), writes, "endpointslices"))
}

// resources lists the resources of an answer's samples, for a message.
func (a answer) resources() string {
	var names []string
	for _, req := range a.samples {
		if name := req.resource.Path(); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return list(names)
}

// namespaces returns the namespaces of an answer's samples.
func (a answer) namespaces() (names []string) {
	for _, req := range a.samples {
		names = append(names, req.namespace)
	}
	return slices.Compact(names)
}

// objects is like resources, but names the one Namespace and the one Service that matter.
func (a answer) objects() string {
	only := map[string]string{"namespaces": "the Namespace kube-system", "services": "the Service default/kubernetes"}
	var names []string
	for _, req := range a.samples {
		names = append(names, cmp.Or(only[req.resource.Path()], req.resource.Path()))
	}
	return list(slices.Compact(names))
}
