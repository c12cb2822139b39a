package caches

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/control/list"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/kube/resource"
)

// A binding is a resource in the version that the cluster serves.
type binding struct {
	resource.Type
	feed  *watch.Feed
	shelf *shelf
	roll  *roll // only for all namespaces
	get   func(ctx context.Context, namespace, name string) (metav1.Object, error)
	list  func(ctx context.Context, namespace string, options metav1.ListOptions, visit func(metav1.Object)) (metav1.ListMeta, error)
}

// bind chooses the client for a resource, and what to keep of its objects.
func (s *resourceCache) bind(t resource.Type) *binding {
	if s.view == owners || (s.Resource == resource.Secrets && s.view != tokens) {
		return s.bindMetadata(t)
	}
	trim := func(object *unstructured.Unstructured) cached {
		return cached{json: s.keep.fields.Apply(trimObject(object).json)}
	}
	if s.view == tokens {
		trim = trimToken
	}
	client := s.cluster.dynamic.Resource(t.GroupVersionResource())
	b := &binding{Type: t, shelf: s.cluster.pool.newShelf(keeping(trim))}
	b.get = func(ctx context.Context, namespace, name string) (metav1.Object, error) {
		return client.Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	}
	b.list = func(ctx context.Context, namespace string, options metav1.ListOptions, visit func(metav1.Object)) (metav1.ListMeta, error) {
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
	return s.withFeed(b, client.Namespace(s.Namespace).Watch)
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
	b.list = func(ctx context.Context, namespace string, options metav1.ListOptions, visit func(metav1.Object)) (metav1.ListMeta, error) {
		request := s.cluster.listRequest(t, namespace)
		return list.Each(ctx, request, list.Metadata, options, func(object *metav1.PartialObjectMetadata) error {
			visit(object)
			return nil
		})
	}
	return s.withFeed(b, client.Namespace(s.Namespace).Watch)
}

// withFeed gives a binding the feed that fills its shelf with the cache's selection.
func (s *resourceCache) withFeed(b *binding, events func(context.Context, metav1.ListOptions) (apiwatch.Interface, error)) *binding {
	api := watch.API{Watch: events}
	api.List = func(ctx context.Context, options metav1.ListOptions, visit func(metav1.Object)) (metav1.ListMeta, error) {
		return b.list(ctx, s.Namespace, options, visit)
	}
	var store watch.Store = b.shelf
	if s.cacheKey == namespacesKey() {
		b.roll = &roll{shelf: b.shelf, known: map[string]Namespace{}}
		store = b.roll
	}
	b.feed = watch.NewFeed(api, s.watchOptions(), store)
	return b
}

func (s *resourceCache) watchOptions() watch.Options {
	return watch.Options{What: s.String(), Name: s.Name, Labels: s.Labels}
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
