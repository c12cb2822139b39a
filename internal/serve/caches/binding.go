package caches

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/control/list"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
)

// A binding is a resource in the version that the cluster serves.
type binding struct {
	resource.Type
	feed  *watch.Feed
	shelf *shelf
	get   func(ctx context.Context, namespace, name string) (metav1.Object, error)
}

// bind chooses the client for a resource, and what to keep of its objects.
func (s *resourceCache) bind(t resource.Type) *binding {
	if s.view == owners || (s.resource == resource.Secrets && s.view != tokens) {
		return s.bindMetadata(t)
	}
	trim, namespace, options := trimObject, metav1.NamespaceAll, watch.Options{What: s.resource.String()}
	if s.view == tokens {
		trim, namespace, options.Labels = trimToken, s.cluster.namespace, policy.TokenLabel+"=true"
	}
	client := s.cluster.dynamic.Resource(t.GroupVersionResource())
	b := &binding{Type: t, shelf: s.cluster.pool.newShelf(keeping(trim))}
	b.get = func(ctx context.Context, namespace, name string) (metav1.Object, error) {
		return client.Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	}
	listPage := func(ctx context.Context, options metav1.ListOptions, visit func(metav1.Object)) (metav1.ListMeta, error) {
		return list.Each(ctx, s.cluster.listRequest(t, namespace), list.Whole, options, func(text *json.RawMessage) error {
			object := &unstructured.Unstructured{}
			if err := utiljson.Unmarshal(*text, &object.Object); err != nil { // this keeps large integers exact
				return err
			}
			object.SetGroupVersionKind(t.GroupVersionResource().GroupVersion().WithKind(t.Kind))
			visit(object)
			return nil
		})
	}
	b.feed = watch.NewFeed(watch.API{List: listPage, Watch: client.Namespace(namespace).Watch}, options, b.shelf)
	return b
}

func (s *resourceCache) bindMetadata(t resource.Type) *binding {
	trim := func(object *metav1.PartialObjectMetadata) cached {
		return cached{strings.Clone(string(object.UID)), s.trimMetadata(t, object)}
	}
	client := s.cluster.metadata.Resource(t.GroupVersionResource())
	b := &binding{Type: t, shelf: s.cluster.pool.newShelf(keeping(trim))}
	b.get = func(ctx context.Context, namespace, name string) (metav1.Object, error) {
		return client.Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	}
	listPage := func(ctx context.Context, options metav1.ListOptions, visit func(metav1.Object)) (metav1.ListMeta, error) {
		request := s.cluster.listRequest(t, metav1.NamespaceAll)
		return list.Each(ctx, request, list.Metadata, options, func(object *metav1.PartialObjectMetadata) error {
			visit(object)
			return nil
		})
	}
	b.feed = watch.NewFeed(watch.API{List: listPage, Watch: client.Watch}, watch.Options{What: s.resource.String()}, b.shelf)
	return b
}

func keeping[T metav1.Object](trim func(T) cached) func(metav1.Object) cached {
	return func(object metav1.Object) cached { return trim(object.(T)) } //nolint:forcetypeassert // the client gives only T
}

func (c *Cluster) listRequest(t resource.Type, namespace string) *rest.Request {
	return c.client.CoreV1().RESTClient().Get().AbsPath(resource.APIPath(t)).Namespace(namespace).Resource(t.Resource)
}

// err says why the binding cannot be relied on. One that is partial need not finish its first list,
// which may take minutes: it will go to the API server for what it lacks in any case.
func (b *binding) err() error {
	err := b.feed.Err()
	if errors.Is(err, watch.ErrSyncing) && b.shelf.isPartial() {
		return nil
	}
	return err
}
