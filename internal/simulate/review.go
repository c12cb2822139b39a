package simulate

import (
	"cmp"
	"encoding/json"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"graft.sh/graft/internal/jsontree"
)

// review returns the AdmissionReview that the API server would send now.
func (s *simulation) review() string {
	object := jsontree.Literal(s.result.Object)
	kind := metav1.GroupVersionKind(schema.FromAPIVersionAndKind(object.Get("apiVersion").Str(), object.Get("kind").Str()))
	of := metav1.GroupVersionResource{Group: s.Resource.Group, Version: kind.Version, Resource: s.Resource.Resource}
	request := &admissionv1.AdmissionRequest{
		UID: "simulated", Kind: kind, Resource: of, RequestKind: &kind, RequestResource: &of,
		Name: object.At("metadata", "name").Str(), Namespace: s.Namespace,
		Operation: admissionv1.Operation(s.operation()), DryRun: new(true),
		UserInfo: authenticationv1.UserInfo{Username: cmp.Or(s.User, "graft"), Groups: []string{"system:authenticated"}},
		Object:   runtime.RawExtension{Raw: []byte(s.result.Object)},
	}
	if s.OldObject != "" {
		request.OldObject.Raw = []byte(s.OldObject)
	}
	// The objects are valid JSON, and ParseReview would report it if they were not.
	text, _ := json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"}, Request: request,
	})
	return string(text)
}
