package caches

import (
	"encoding/base64"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
)

func trimObject(object *unstructured.Unstructured) cached {
	object.SetManagedFields(nil)
	unstructured.RemoveNestedField(object.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	text, _ := json.Marshal(object.Object) // it came from JSON
	return cached{json: string(text)}
}

// trimToken keeps a token as a JSON string. The label is checked again because
// a live read has no selector: without it a policy could send any Secret away.
func trimToken(secret *unstructured.Unstructured) cached {
	encoded, _, _ := unstructured.NestedString(secret.Object, "data", "token")
	token, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(token) == 0 || secret.GetLabels()[policy.TokenLabel] != "true" {
		return cached{}
	}
	return cached{json: jsontree.Text(string(token)).JSON()}
}

// A summary is an object with only some of its metadata.
type summary struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name            string                  `json:"name"`
		Namespace       string                  `json:"namespace,omitempty"`
		UID             string                  `json:"uid,omitempty"`
		Labels          map[string]string       `json:"labels"`
		Annotations     map[string]string       `json:"annotations"`
		OwnerReferences []metav1.OwnerReference `json:"ownerReferences,omitempty"`
	} `json:"metadata"`
}

func (s *resourceCache) trimMetadata(t resource.Type, object *metav1.PartialObjectMetadata) string {
	object.APIVersion, object.Kind = t.GroupVersionResource().GroupVersion().String(), t.Kind
	if s.view == owners {
		return SummariseOwner(object, s.keep.keys)
	}
	return s.keep.fields.Apply(SummariseSecret(object))
}

// SummariseSecret gives what a lookup may see of a Secret: its name and labels.
// An annotation can hold its data.
func SummariseSecret(secret *metav1.PartialObjectMetadata) string {
	bare := &metav1.PartialObjectMetadata{TypeMeta: secret.TypeMeta}
	bare.Name, bare.Namespace, bare.Labels = secret.Name, secret.Namespace, secret.Labels
	return SummariseOwner(bare, policy.OwnerKeys{Labels: []string{"*"}})
}

// SummariseOwner gives what the variable owner holds.
func SummariseOwner(object *metav1.PartialObjectMetadata, keep policy.OwnerKeys) string {
	s := summary{APIVersion: object.APIVersion, Kind: object.Kind}
	m := &s.Metadata
	m.Name, m.Namespace, m.UID = object.Name, object.Namespace, string(object.UID)
	m.Labels, m.Annotations = pick(object.Labels, keep.Labels), pick(object.Annotations, keep.Annotations)
	delete(m.Annotations, corev1.LastAppliedConfigAnnotation)
	if s.APIVersion == "v1" && s.Kind == "Secret" {
		clear(m.Annotations)
	}
	for _, reference := range object.OwnerReferences {
		reference.BlockOwnerDeletion = nil
		m.OwnerReferences = append(m.OwnerReferences, reference)
	}
	text, _ := json.Marshal(s) // strings always marshal
	return string(text)
}

func pick(all map[string]string, keys []string) map[string]string {
	picked := map[string]string{}
	for key, value := range all {
		if slices.Contains(keys, key) || slices.Contains(keys, "*") {
			picked[key] = value
		}
	}
	return picked
}
