package copies

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/kube/resource"
)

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

func (c client) send(ctx context.Context, request *rest.Request, namespace, name string) (*object, error) {
	result := request.Namespace(namespace).Resource(c.of.Resource.Resource).Name(name).SetHeader("Accept", "application/json").Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	return decode(result.Raw())
}

// readSource returns an empty object if there is none.
func (c client) readSource(ctx context.Context) (*object, error) {
	source, err := c.send(ctx, c.api.RESTClient().Get(), c.home, c.of.Name)
	if apierrors.IsNotFound(err) {
		return &object{}, nil
	}
	return source, err
}

// applying returns the request that stores a copy, unless what has its name is no longer as it was seen.
func (c client) applying(copied object, seen sighting) *rest.Request {
	// The API server ignores the version when an apply creates an object, and no stored object has the
	// first version of all. So with that one, the apply creates or else fails.
	copied.UID, copied.ResourceVersion = seen.uid, cmp.Or(seen.version, "1")
	return c.api.RESTClient().Patch(types.ApplyPatchType).Param("fieldManager", fieldManager).Param("force", "true").Body(copied.encode())
}

func (c client) apply(ctx context.Context, copied *object, seen sighting) (result, error) {
	stored, err := c.send(ctx, c.applying(*copied, seen), copied.Namespace, copied.Name)
	if err != nil {
		return result{}, err
	}
	return result{stored.sighting(c.home), !stored.holds(copied.content)}, nil
}

// try finds out whether a copy could be created. Its error says nothing of other writes, so it wraps none.
func (c client) try(ctx context.Context, copied object) error {
	const cannot = "the copy stays as it is, since a new one could not be made: "
	copied.Name = TrialName
	switch _, err := c.send(ctx, c.applying(copied, sighting{}).Param("dryRun", metav1.DryRunAll), copied.Namespace, TrialName); {
	case err == nil:
		return nil
	case isUnauthorized(err):
		return errors.New(cannot + permissionMissing)
	default:
		return errors.New(cannot + err.Error())
	}
}

// adopt makes Graft the only manager of an object's keys, so that an apply also removes those that the source lacks.
func (c client) adopt(ctx context.Context, seen sighting) error {
	// Graft may list by name, and may not get.
	text, err := c.api.RESTClient().Get().Namespace(seen.namespace).Resource(c.of.Resource.Resource).
		Param("fieldSelector", "metadata.name="+c.of.Name).SetHeader("Accept", "application/json").Do(ctx).Raw()
	if err != nil {
		return err
	}
	var list struct{ Items []object }
	if err := json.Unmarshal(text, &list); err != nil || len(list.Items) == 0 {
		return err
	}
	patch := object{ObjectMeta: metav1.ObjectMeta{
		UID: seen.uid, ResourceVersion: seen.version, ManagedFields: []metav1.ManagedFieldsEntry{list.Items[0].ownership()},
	}}
	_, err = c.send(ctx, c.api.RESTClient().Patch(types.MergePatchType).Body(patch.encode()), seen.namespace, c.of.Name)
	return err
}

// remove deletes a copy, unless it is no longer as it was seen.
func (c client) remove(ctx context.Context, seen sighting) error {
	options := &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &seen.uid, ResourceVersion: &seen.version}}
	return c.api.RESTClient().Delete().Namespace(seen.namespace).Resource(c.of.Resource.Resource).Name(c.of.Name).
		Body(options).Do(ctx).Error()
}

// isUnauthorized tells a refusal by RBAC from one by admission.
func isUnauthorized(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), `is forbidden: User "`)
}
