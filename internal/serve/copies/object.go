package copies

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
)

// The marks of a copy.
const (
	// FromLabel has Graft's namespace.
	FromLabel = "graft.sh/copied-from"
	// ForAnnotation has the policy that the copy was made for.
	ForAnnotation = "graft.sh/copied-for"
)

// TrialName is the name under which a dry run shows whether a copy could be made anew. Nothing is stored under it.
const TrialName = "graft-copy-trial"

const fieldManager = "graft-copies"

// An object is a Secret or a ConfigMap.
type object struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`
	content
	Immutable bool `json:"immutable,omitempty"`
}

// content is what is copied. The bytes stay in base64.
type content struct {
	Type       corev1.SecretType `json:"type,omitempty"`
	Data       map[string]string `json:"data,omitempty"`
	BinaryData map[string]string `json:"binaryData,omitempty"`
}

// holds reports whether c has all of a source, and perhaps more keys.
func (c content) holds(source content) bool {
	hasAll := func(got, want map[string]string) bool {
		for key, value := range want {
			if found, ok := got[key]; !ok || found != value {
				return false
			}
		}
		return true
	}
	return c.Type == source.Type && hasAll(c.Data, source.Data) && hasAll(c.BinaryData, source.BinaryData)
}

func decode(text []byte, err error) (*object, error) {
	if err != nil {
		return nil, err
	}
	o := &object{}
	return o, json.Unmarshal(text, o)
}

// Of returns, as JSON, the copy that a policy makes in a namespace. The source is in home.
func Of(source *jsontree.Node, home, namespace, policy string) string {
	o, err := decode([]byte(source.JSON()), nil)
	if err != nil || o.Type == corev1.SecretTypeServiceAccountToken {
		return ""
	}
	return string(o.copyTo(home, namespace, policy).encode())
}

func (o *object) copyTo(home, namespace, madeFor string) *object {
	return &object{
		TypeMeta: o.TypeMeta, content: o.content,
		ObjectMeta: metav1.ObjectMeta{
			Name: o.Name, Namespace: namespace,
			Labels: map[string]string{FromLabel: home}, Annotations: map[string]string{ForAnnotation: madeFor},
		},
	}
}

// encode returns JSON that means the same as YAML, which is how the API server reads an apply.
func (o *object) encode() []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // a page of markup would outgrow a request
	_ = encoder.Encode(o)        // strings always marshal
	escaped := make([]byte, 0, text.Len())
	for {
		at := bytes.IndexFunc(text.Bytes(), upsetsYAML)
		if at < 0 {
			return append(escaped, text.Bytes()...)
		}
		escaped = append(escaped, text.Next(at)...)
		r, _, _ := text.ReadRune()
		escaped = fmt.Appendf(escaped, `\u%04x`, r)
	}
}

// upsetsYAML reports whether YAML refuses or changes a character that JSON leaves unescaped.
func upsetsYAML(r rune) bool {
	return (r >= 0x7f && r <= 0x9f) || r == 0xfeff || r == 0xfffe || r == 0xffff
}

// ownership returns the managed fields that the object would have if Graft had applied it.
func (o *object) ownership() metav1.ManagedFieldsEntry {
	type fields = map[string]any
	owned := fields{"f:metadata": fields{
		"f:labels": fields{"f:" + FromLabel: fields{}}, "f:annotations": fields{"f:" + ForAnnotation: fields{}},
	}}
	for field, values := range map[string]map[string]string{"f:data": o.Data, "f:binaryData": o.BinaryData} {
		keys := fields{}
		for key := range values {
			keys["f:"+key] = fields{}
			owned[field] = keys
		}
	}
	text, _ := json.Marshal(owned) // maps of strings always marshal
	return metav1.ManagedFieldsEntry{
		Manager: fieldManager, Operation: metav1.ManagedFieldsOperationApply, APIVersion: "v1",
		FieldsType: "FieldsV1", FieldsV1: &metav1.FieldsV1{Raw: text},
	}
}

// A sighting is the little that is kept of an object. The zero value is for none.
type sighting struct {
	namespace, version string
	uid                types.UID
	digest             [sha256.Size]byte
	size               int
	secretType         corev1.SecretType
	// madeFor is the policy for which this installation made or adopted the object, or "" if it did neither.
	madeFor string
	// marked is set if it has the marks of a copy, and copyable if it has the label of a source.
	marked, copyable                  bool
	immutable, finalized, terminating bool
}

func (s sighting) exists() bool { return s.uid != "" }

func (o *object) sighting(home string) sighting {
	text, _ := json.Marshal(o.content) // strings always marshal
	s := sighting{
		namespace: o.Namespace, version: o.ResourceVersion, uid: o.UID, digest: sha256.Sum256(text), size: len(text), secretType: o.Type,
		marked: o.Labels[FromLabel] == home && o.Annotations[ForAnnotation] != "", copyable: o.Labels[policy.CopyLabel] == "true",
		immutable: o.Immutable, finalized: len(o.Finalizers) > 0, terminating: o.DeletionTimestamp != nil,
	}
	if IsApplied(&o.ObjectMeta) && o.Labels[FromLabel] == home {
		// No policy has the name "-", or one as long as a tenant can make the annotation.
		s.madeFor = fmt.Sprintf("%.254s", cmp.Or(o.Annotations[ForAnnotation], "-"))
	}
	return s
}

// IsApplied reports whether Graft stored an object, or has adopted it. The marks alone do not tell: they come along
// with a copy that a user makes of a copy.
func IsApplied(object *metav1.ObjectMeta) bool {
	return slices.ContainsFunc(object.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == fieldManager })
}
