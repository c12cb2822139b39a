package doctor

import (
	"fmt"
	"maps"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json" // unlike encoding/json, this is case-sensitive, as the API server is
	"k8s.io/apimachinery/pkg/util/version"

	"graft.sh/graft/internal/control/webhookconfig"
)

// The kinds that the doctor reads. Secrets are not among them.
const (
	mutatingConfigurations   = string(webhookconfig.Mutating)
	validatingConfigurations = string(webhookconfig.Validating)

	crds              = "CustomResourceDefinition"
	apiServices       = "APIService"
	admissionPolicies = "ValidatingAdmissionPolicy"
	policyBindings    = "ValidatingAdmissionPolicyBinding"

	namespaces     = "Namespace"
	nodes          = "Node"
	services       = "Service"
	endpointSlices = "EndpointSlice"
	pods           = "Pod"
	budgets        = "PodDisruptionBudget"
	deployments    = "Deployment"
	statefulSets   = "StatefulSet"
	daemonSets     = "DaemonSet"
)

// A Snapshot is what the doctor knows of a cluster.
type Snapshot struct {
	// live is true for a cluster, and false for manifests.
	live bool
	// version is nil if it is not known.
	version *version.Version
	gke     bool
	// unread says why a listing failed.
	unread map[listing]string

	webhooks []*webhook
	// servers are the conversion webhooks and APIServices.
	servers []*webhook
	// empty are the configurations that have no entries.
	empty    []webhookconfig.Ref
	policies []admissionregistrationv1.ValidatingAdmissionPolicy
	bindings []admissionregistrationv1.ValidatingAdmissionPolicyBinding

	namespaces map[string]labels.Set
	nodes      int
	services   []corev1.Service
	slices     []discoveryv1.EndpointSlice
	pods       []corev1.Pod
	budgets    []policyv1.PodDisruptionBudget
	workloads  []workload
	// autoscalers matter only in manifests, where there are no endpoints to count.
	autoscalers []autoscalingv1.HorizontalPodAutoscaler
}

// A listing is one kind, in one namespace or in all.
type listing struct{ kind, namespace string }

// A workload is a Deployment, StatefulSet or DaemonSet.
type workload struct {
	Kind              string `json:"kind"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas *int32                    `json:"replicas"`
		Template corev1.PodTemplateSpec    `json:"template"`
		Strategy appsv1.DeploymentStrategy `json:"strategy"`
		// UpdateStrategy is a StatefulSet's.
		UpdateStrategy struct {
			Type string `json:"type"`
		} `json:"updateStrategy"`
	} `json:"spec"`
}

// NewSnapshot returns an empty snapshot, for manifests to be added to.
func NewSnapshot() *Snapshot {
	return &Snapshot{unread: map[listing]string{}, namespaces: map[string]labels.Set{}}
}

// Add adds an object, given as JSON. It ignores kinds that no rule reads. An object that names no
// namespace is put in namespace.
func (s *Snapshot) Add(kind schema.GroupVersionKind, object []byte, namespace string) error {
	var err error
	switch kind.GroupKind().String() {
	case mutatingConfigurations + ".admissionregistration.k8s.io", validatingConfigurations + ".admissionregistration.k8s.io":
		err = s.addConfig(webhookconfig.Kind(kind.Kind), object, kind.Version == "v1beta1")
	case crds + ".apiextensions.k8s.io":
		err = s.addConversion(object)
	case apiServices + ".apiregistration.k8s.io":
		err = s.addAPIService(object)
	case admissionPolicies + ".admissionregistration.k8s.io":
		err = add(&s.policies, object, "")
	case policyBindings + ".admissionregistration.k8s.io":
		err = add(&s.bindings, object, "")
	case namespaces:
		var meta metav1.PartialObjectMetadata
		err = json.Unmarshal(object, &meta)
		s.namespaces[meta.Name] = maps.Clone(meta.Labels)
	case nodes:
		s.nodes++
	case services:
		err = add(&s.services, object, namespace)
	case endpointSlices + ".discovery.k8s.io":
		err = add(&s.slices, object, namespace)
	case pods:
		err = add(&s.pods, object, namespace)
	case "HorizontalPodAutoscaler.autoscaling":
		err = add(&s.autoscalers, object, namespace)
	case budgets + ".policy":
		err = add(&s.budgets, object, namespace)
	case deployments + ".apps", statefulSets + ".apps", daemonSets + ".apps":
		err = add(&s.workloads, object, namespace)
		if err == nil {
			s.workloads[len(s.workloads)-1].Kind = kind.Kind // the items of a list response have no kind
		}
	}
	if err != nil {
		return fmt.Errorf("not a valid %s: %w", kind.Kind, err)
	}
	return nil
}

func add[T any, P interface {
	*T
	metav1.Object
}](into *[]T, object []byte, namespace string) error {
	value := P(new(T))
	if err := json.Unmarshal(object, value); err != nil {
		return err
	}
	if value.GetNamespace() == "" {
		value.SetNamespace(namespace)
	}
	value.SetManagedFields(nil)
	*into = append(*into, *value)
	return nil
}

// whyUnread says why the snapshot may lack objects of a kind: the list failed, or the input is
// manifests. If it returns "", an object that is not in the snapshot does not exist.
func (s *Snapshot) whyUnread(kind, namespace string) string {
	if !s.live {
		return "the " + kind + " is not in the input"
	}
	if reason, failed := s.unread[listing{kind, namespace}]; failed {
		return reason
	}
	return s.unread[listing{kind: kind}]
}
