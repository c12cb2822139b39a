package doctor

import (
	"cmp"
	"encoding/json"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"graft.sh/graft/internal/control/endpoints"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
)

// A backend is a webhook's Service, with the endpoints, workloads and Pods behind it.
type backend struct {
	namespace, name string
	// service is nil if it was not found.
	service *corev1.Service
	slices  []discoveryv1.EndpointSlice
	// ready are those of the endpoints that are.
	endpoints, ready []discoveryv1.Endpoint
	workloads        []workload
	// templates has one Pod for each workload, and each Pod that belongs to none of them.
	templates []corev1.PodTemplateSpec
	// These say why the Service, its endpoints or its Pods are not known.
	noService, noEndpoints, noPods string
}

func (b *backend) String() string { return b.namespace + "/" + b.name }

// down reports whether it is known to have no ready endpoint.
func (b *backend) down() bool { return b.service != nil && b.noEndpoints == "" && len(b.ready) == 0 }

// backendOf returns a webhook's backend. It returns nil if there are no Pods to examine: for a URL, an
// ExternalName Service, or the API server itself.
func (e *exam) backendOf(w *webhook) *backend {
	reference := w.ClientConfig.Service
	if reference == nil || (reference.Namespace == corev1.NamespaceDefault && reference.Name == "kubernetes") {
		return nil
	}
	b := &backend{namespace: reference.Namespace, name: reference.Name}
	if known, ok := e.backends[b.String()]; ok {
		b = known
	} else {
		e.backends[b.String()] = b
		e.findService(b)
	}
	if b.service != nil && b.service.Spec.Type == corev1.ServiceTypeExternalName {
		return nil
	}
	return b
}

func (s *Snapshot) findService(b *backend) {
	i := slices.IndexFunc(s.services, func(service corev1.Service) bool {
		return service.Namespace == b.namespace && service.Name == b.name
	})
	if i < 0 {
		b.noService = s.whyUnread(services, b.namespace)
		b.noEndpoints, b.noPods = b.noService, b.noService
		return
	}
	b.service = &s.services[i]
	for _, slice := range s.slices {
		if slice.Namespace == b.namespace && slice.Labels[discoveryv1.LabelServiceName] == b.name {
			b.slices = append(b.slices, slice)
		}
	}
	if b.slices == nil {
		b.noEndpoints = s.whyUnread(endpointSlices, b.namespace)
	}
	b.endpoints = endpoints.Distinct(b.slices)
	b.ready = slices.DeleteFunc(slices.Clone(b.endpoints), func(endpoint discoveryv1.Endpoint) bool { return !endpoints.IsReady(endpoint) })
	s.findPods(b)
}

func (b *backend) selects(set labels.Set) bool {
	return len(b.service.Spec.Selector) > 0 && labels.SelectorFromValidatedSet(b.service.Spec.Selector).Matches(set)
}

// has reports whether a Pod is behind the Service.
func (b *backend) has(pod *metav1.ObjectMeta) bool {
	isIt := func(endpoint discoveryv1.Endpoint) bool { return endpoints.Name(endpoint) == pod.Name }
	return b.service != nil && pod.Namespace == b.namespace && (b.selects(pod.Labels) || slices.ContainsFunc(b.endpoints, isIt))
}

// findPods finds the Pods behind a Service. It reads the workloads' templates as well as the Pods,
// because in a deadlock no Pod exists.
func (s *Snapshot) findPods(b *backend) {
	for _, w := range s.workloads {
		if w.Namespace != b.namespace {
			continue
		}
		if pod := w.firstPod(); b.selects(pod.Labels) {
			b.workloads = append(b.workloads, w)
			b.templates = append(b.templates, pod)
		}
	}
	for _, pod := range s.pods {
		ofWorkload := len(pod.OwnerReferences) > 0 && slices.ContainsFunc(b.workloads, func(w workload) bool {
			return labels.SelectorFromValidatedSet(w.Spec.Template.Labels).Matches(labels.Set(pod.Labels))
		})
		if !ofWorkload && b.has(&pod.ObjectMeta) {
			b.templates = append(b.templates, corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec})
		}
	}
	if b.templates == nil && (len(b.service.Spec.Selector) > 0 || len(b.endpoints) == 0) {
		b.noPods = cmp.Or(s.whyUnread(deployments, b.namespace), s.whyUnread(pods, b.namespace), "the Service has no Pod or workload")
	}
}

// firstPod returns the Pod that the workload would create.
func (w workload) firstPod() (first corev1.PodTemplateSpec) {
	// A kustomize patch may have no containers, but pod.CreatedBy recognises a template by that list.
	if w.Spec.Template.Spec.Containers == nil {
		w.Spec.Template.Spec.Containers = []corev1.Container{}
	}
	object := jsontree.Literal(toJSON(w))
	object.Set("apiVersion", jsontree.Text(appsv1.SchemeGroupVersion.String()))
	// This cannot fail: the JSON was made from the same types.
	_ = json.Unmarshal([]byte(pod.CreatedBy(object, w.Namespace).Submitted.JSON()), &first)
	return first
}
