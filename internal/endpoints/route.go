package endpoints

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"graft.sh/graft/internal/watch"
)

// A Route tells whether the API server's way to Graft has been open for a while.
type Route struct {
	watch.Group
	Endpoints *Watcher
	// byName says whether the Service is an ExternalName. It is nil for a URL.
	byName    *watch.Mirror[bool]
	ready     func() bool
	settle    time.Duration
	openSince time.Time
}

// NewRoute returns the Route through a Service or, with byURL, around it. Ready
// is this replica's readiness, and settle how long Service proxies may lag.
func NewRoute(client kubernetes.Interface, namespace, service string, byURL bool, ready func() bool, settle time.Duration) *Route {
	r := &Route{Endpoints: NewWatcher(client, namespace, service), ready: ready, settle: settle}
	r.Group = watch.Group{r.Endpoints}
	if !byURL {
		r.byName = watch.New(client.CoreV1().Services(namespace), watch.Options{What: fmt.Sprintf("Service %q", service), Name: service},
			func(s *corev1.Service) bool { return s.Spec.Type == corev1.ServiceTypeExternalName })
		r.Group = append(r.Group, r.byName)
	}
	return r
}

// Reachable reports whether the way has been open at every call for the settle
// time. One goroutine must call it, often.
func (r *Route) Reachable() bool {
	// Where there are no endpoints to watch, this replica's readiness decides.
	open := r.ready() && (r.byName == nil || r.Endpoints.AnyReady() || slices.Contains(r.byName.Values(), true))
	if !open {
		r.openSince = time.Time{}
	} else if r.openSince.IsZero() {
		r.openSince = time.Now()
	}
	return open && time.Since(r.openSince) >= r.settle
}
