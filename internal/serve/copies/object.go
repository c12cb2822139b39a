package copies

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
)

const (
	// fromLabel has Graft's namespace, and forAnnotation the policy that a copy was made for.
	fromLabel     = "graft.sh/copied-from"
	forAnnotation = "graft.sh/copied-for"
	fieldManager  = "graft-copies"
)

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

func decode(text []byte, err error) (*object, error) {
	if err != nil {
		return nil, err
	}
	o := &object{}
	return o, json.Unmarshal(text, o)
}

// A sighting is the little that is kept of an object. The zero value is for none.
type sighting struct {
	namespace, version string
	uid                types.UID
	digest             [sha256.Size]byte
	secretType         corev1.SecretType
	// madeFor is the policy for which this installation made the object, or "" if it did not.
	madeFor string
	// copyable is set if it has the label of a source.
	copyable, immutable, terminating bool
}

func (s sighting) exists() bool { return s.uid != "" }

func (o *object) sighting(home string) sighting {
	text, _ := json.Marshal(o.content) // strings always marshal
	s := sighting{
		namespace: o.Namespace, version: o.ResourceVersion, uid: o.UID, digest: sha256.Sum256(text), secretType: o.Type,
		copyable: o.Labels[policy.CopyLabel] == "true", immutable: o.Immutable, terminating: o.DeletionTimestamp != nil,
	}
	// The label alone could have come along with a copy that a user made of a copy.
	isApplied := slices.ContainsFunc(o.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == fieldManager })
	if isApplied && o.Labels[fromLabel] == home {
		s.madeFor = cmp.Or(o.Annotations[forAnnotation], "-") // no policy has that name
	}
	return s
}

// A client reads and writes the objects of one name, in any namespace.
type client struct {
	api  corev1client.CoreV1Interface
	of   resource.Selection
	home string
}

func (c client) String() string { return c.of.Resource.String() + "/" + c.of.Name }

// watch returns a mirror of the source and of everything else that has its name.
func (c client) watch(changed func()) *watch.Mirror[sighting] {
	request := func() *rest.Request { return c.api.RESTClient().Get().Resource(c.of.Resource.Resource) }
	api := watch.Streamed[corev1.ConfigMap](request, c.api.ConfigMaps(metav1.NamespaceAll).Watch)
	if c.of.Resource == resource.Secrets {
		api = watch.Streamed[corev1.Secret](request, c.api.Secrets(metav1.NamespaceAll).Watch)
	}
	return watch.NewMirror(api, watch.Options{What: c.String(), Name: c.of.Name, Changed: changed}, func(typed metav1.Object) sighting {
		o, _ := decode(json.Marshal(typed)) // it came from the API server
		return o.sighting(c.home)
	})
}

func (c client) send(ctx context.Context, request *rest.Request, namespace string) (*object, error) {
	result := request.Namespace(namespace).Resource(c.of.Resource.Resource).Name(c.of.Name).
		SetHeader("Accept", "application/json").Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	return decode(result.Raw())
}

// readSource returns an empty object if there is none.
func (c client) readSource(ctx context.Context) (*object, error) {
	source, err := c.send(ctx, c.api.RESTClient().Get(), c.home)
	if apierrors.IsNotFound(err) {
		return &object{}, nil
	}
	return source, err
}

// apply writes a copy, unless what has its name is no longer as it was seen.
func (c client) apply(ctx context.Context, source *object, namespace, madeFor string, seen sighting) (sighting, error) {
	body, _ := json.Marshal(object{ // strings always marshal
		TypeMeta: source.TypeMeta, content: source.content,
		ObjectMeta: metav1.ObjectMeta{
			Name: c.of.Name, Labels: map[string]string{fromLabel: c.home}, Annotations: map[string]string{forAnnotation: madeFor},
			// The API server ignores the version when an apply creates an object, and no stored object has the
			// first version of all. So with that one, the apply creates or else fails.
			UID: seen.uid, ResourceVersion: cmp.Or(seen.version, "1"),
		},
	})
	request := c.api.RESTClient().Patch(types.ApplyPatchType).Param("fieldManager", fieldManager).Param("force", "true").Body(body)
	written, err := c.send(ctx, request, namespace)
	if err != nil {
		return sighting{}, err
	}
	return written.sighting(c.home), nil
}

// remove deletes a copy, unless it is no longer as it was seen.
func (c client) remove(ctx context.Context, seen sighting) error {
	options := &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &seen.uid, ResourceVersion: &seen.version}}
	return c.api.RESTClient().Delete().Namespace(seen.namespace).Resource(c.of.Resource.Resource).Name(c.of.Name).
		Body(options).Do(ctx).Error()
}
