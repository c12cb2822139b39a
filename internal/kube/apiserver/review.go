package apiserver

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
)

// Operation is CREATE, UPDATE, DELETE or CONNECT.
type Operation = admissionregistrationv1.OperationType

// The operations.
const (
	Create  = admissionregistrationv1.Create
	Update  = admissionregistrationv1.Update
	Delete  = admissionregistrationv1.Delete
	Connect = admissionregistrationv1.Connect
)

// Selects reports whether a label selector matches. An invalid one matches nothing.
func Selects(selector *metav1.LabelSelector, set labels.Labels) bool {
	compiled, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && compiled.Matches(set)
}

// Terms returns all the terms of a selector, which may be nil, in one form.
func Terms(selector *metav1.LabelSelector) (terms []metav1.LabelSelectorRequirement) {
	if selector == nil {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		terms = append(terms, metav1.LabelSelectorRequirement{
			Key: key, Operator: metav1.LabelSelectorOpIn, Values: []string{selector.MatchLabels[key]},
		})
	}
	return append(terms, selector.MatchExpressions...)
}

// A Request is a request as admission sees it.
type Request struct {
	Resource  resource.Name
	Operation Operation
	Namespace string
	// Object and OldObject are JSON. OldObject is empty on CREATE.
	Object, OldObject string
	// Name is needed only if the object does not have it.
	Name, User string
	// Groups are in addition to those that follow from the user's name.
	Groups []string
	DryRun bool
}

// Review returns the AdmissionReview that the API server would send.
func (r Request) Review() string {
	object := jsontree.Literal(cmp.Or(r.Object, r.OldObject))
	kind := metav1.GroupVersionKind(resource.KindOf(object))
	of := metav1.GroupVersionResource{Group: r.Resource.Group, Version: kind.Version, Resource: r.Resource.Resource}
	request := &admissionv1.AdmissionRequest{
		UID: "simulated", Operation: admissionv1.Operation(r.Operation), DryRun: &r.DryRun,
		Kind: kind, Resource: of, SubResource: r.Resource.Subresource,
		RequestKind: &kind, RequestResource: &of, RequestSubResource: r.Resource.Subresource,
		Name: cmp.Or(r.Name, object.At("metadata", "name").Str()), Namespace: r.Namespace,
		UserInfo: authenticationv1.UserInfo{Username: r.User, Groups: slices.Concat(r.Groups, groupsOf(r.User))},
	}
	if r.Resource == resource.Namespaces {
		request.Namespace = request.Name
	}
	if r.Operation != Delete {
		request.Object.Raw = []byte(r.Object)
	}
	if r.OldObject != "" {
		request.OldObject.Raw = []byte(r.OldObject)
	}
	// The objects are valid JSON, and whoever parses the review would report it if they were not.
	text, _ := json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"}, Request: request,
	})
	return string(text)
}

// groupsOf returns the groups that follow from a user's name.
func groupsOf(user string) []string {
	switch parts := strings.Split(user, ":"); {
	case len(parts) == 4 && parts[1] == "serviceaccount":
		return []string{"system:serviceaccounts", "system:serviceaccounts:" + parts[2], "system:authenticated"}
	case strings.HasPrefix(user, "system:node:"):
		return []string{"system:nodes", "system:authenticated"}
	case user == "system:apiserver":
		return []string{"system:masters", "system:authenticated"}
	default:
		return []string{"system:authenticated"}
	}
}

// NeedsLabels reports whether the terms of a namespace selector go by more than the name, which a request gives.
func NeedsLabels(terms []metav1.LabelSelectorRequirement) bool {
	return slices.ContainsFunc(terms, func(term metav1.LabelSelectorRequirement) bool { return term.Key != corev1.LabelMetadataName })
}
