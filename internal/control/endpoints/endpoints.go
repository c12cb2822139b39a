// Package endpoints tells where a Service sends requests.
package endpoints

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"graft.sh/graft/internal/control/watch"
)

// IsReady reports whether an endpoint takes new connections.
func IsReady(endpoint discoveryv1.Endpoint) bool {
	return endpoint.Conditions.Ready == nil || *endpoint.Conditions.Ready
}

func selector(service string) string { return discoveryv1.LabelServiceName + "=" + service }

// List reads a Service's endpoints.
func List(ctx context.Context, client kubernetes.Interface, namespace, service string) ([]discoveryv1.Endpoint, error) {
	list, err := client.DiscoveryV1().EndpointSlices(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector(service)})
	if err != nil {
		return nil, fmt.Errorf("reading the endpoints of Service %q: %w", service, err)
	}
	return Distinct(list.Items), nil
}

// Distinct returns the endpoints of some slices. A dual-stack Pod counts once.
func Distinct(endpointSlices []discoveryv1.EndpointSlice) []discoveryv1.Endpoint {
	var all []discoveryv1.Endpoint
	seen := map[string]bool{}
	for _, slice := range endpointSlices {
		for _, endpoint := range slice.Endpoints {
			if name := Name(endpoint); !seen[name] {
				seen[name] = true
				all = append(all, endpoint)
			}
		}
	}
	return all
}

// Name returns an endpoint's Pod or, failing that, its address.
func Name(endpoint discoveryv1.Endpoint) string {
	if endpoint.TargetRef != nil || len(endpoint.Addresses) == 0 {
		return cmp.Or(endpoint.TargetRef, &corev1.ObjectReference{}).Name
	}
	return endpoint.Addresses[0]
}

// A Watcher follows one Service's endpoints.
type Watcher struct {
	*watch.Mirror[*discoveryv1.EndpointSlice]
}

// NewWatcher returns a Watcher that has yet to be run.
func NewWatcher(client kubernetes.Interface, namespace, service string) *Watcher {
	options := watch.Options{What: fmt.Sprintf("the endpoints of Service %q", service), Labels: selector(service)}
	keep := func(slice *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
		return &discoveryv1.EndpointSlice{Endpoints: slice.Endpoints, Ports: slice.Ports}
	}
	return &Watcher{watch.New(client.DiscoveryV1().EndpointSlices(namespace), options, keep)}
}

// AnyReady reports whether some endpoint is ready. To a replica that is not
// ready itself, that means another one is.
func (w *Watcher) AnyReady() bool { return w.HasReady(func(discoveryv1.Endpoint) bool { return true }) }

// HasReady reports whether some ready endpoint passes a test.
func (w *Watcher) HasReady(is func(discoveryv1.Endpoint) bool) bool {
	return slices.ContainsFunc(w.Values(), func(slice *discoveryv1.EndpointSlice) bool {
		return slices.ContainsFunc(slice.Endpoints, func(endpoint discoveryv1.Endpoint) bool { return IsReady(endpoint) && is(endpoint) })
	})
}

// MayBeReady is AnyReady, but errs toward yes until the endpoints are known.
func (w *Watcher) MayBeReady() bool { return errors.Is(w.Err(), watch.ErrSyncing) || w.AnyReady() }
