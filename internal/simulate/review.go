package simulate

import (
	"encoding/json"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
)

// Review returns the AdmissionReview that the API server would send.
func (a *Admission) Review(operation policy.Operation, dryRun bool) string {
	object := jsontree.Literal(a.Object)
	kind := metav1.GroupVersionKind(schema.FromAPIVersionAndKind(object.Get("apiVersion").Str(), object.Get("kind").Str()))
	of := metav1.GroupVersionResource{Group: a.Resource.Group, Version: kind.Version, Resource: a.Resource.Resource}
	request := &admissionv1.AdmissionRequest{
		UID: "simulated", Operation: admissionv1.Operation(operation), DryRun: &dryRun,
		Kind: kind, Resource: of, SubResource: a.Resource.Subresource,
		RequestKind: &kind, RequestResource: &of, RequestSubResource: a.Resource.Subresource,
		Name: object.At("metadata", "name").Str(), Namespace: a.Namespace,
		UserInfo: authenticationv1.UserInfo{Username: a.User, Groups: groupsOf(a.User)},
	}
	if operation != policy.Delete {
		request.Object.Raw = []byte(a.Object)
	}
	if a.OldObject != "" {
		request.OldObject.Raw = []byte(a.OldObject)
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
