package endpoints

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"graft.sh/graft/internal/control/watch"
)

// A Route tells whether the API server's way to Graft has been open for a while.
type Route struct {
	watch.Group
	Endpoints *Watcher
	// byName says whether the Service is an ExternalName. It is nil for a URL.
	byName     *watch.Mirror[bool]
	ready      func() bool
	settle     time.Duration
	some, this streak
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

// Reachable reports whether the way to some replica, and to this one, has been
// open at every call for the settle time. One goroutine must call it, often.
func (r *Route) Reachable() (some, this bool) {
	// Where there are no endpoints to watch, this replica's readiness decides.
	unwatched := r.byName == nil || slices.Contains(r.byName.Values(), true)
	some = r.byName != nil && r.Endpoints.AnyReady()
	return r.some.note(some, r.settle), r.this.note(r.ready() && (some || unwatched), r.settle)
}

// A streak is how long something has been true.
type streak struct{ since time.Time }

// note takes the latest value, and reports whether the streak has lasted long enough.
func (s *streak) note(holds bool, enough time.Duration) bool {
	if !holds {
		s.since = time.Time{}
	} else if s.since.IsZero() {
		s.since = time.Now()
	}
	return holds && time.Since(s.since) >= enough
}
