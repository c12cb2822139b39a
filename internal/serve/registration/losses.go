package registration

import (
	"errors"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"graft.sh/graft/internal/control/endpoints"
	"graft.sh/graft/internal/control/watch"
)

// Outage reports whether no replica is ready. Behind a URL there is no telling, so it says yes.
func (r *Route) Outage() (bool, error) {
	if err := r.Endpoints.Err(); errors.Is(err, watch.ErrSyncing) {
		return false, err
	}
	return !r.Endpoints.AnyReady(), nil
}

// Losses notices when calls may have failed on their way to Graft.
type Losses struct {
	// ready holds the endpoints that were ready at the last look.
	ready map[string]bool
	// isClosed is set from an outage until the way has been open for the settle time.
	isClosed bool
}

// Look reports whether a replica has stopped being ready without a drain, or an outage has ended. Until it ends,
// each new key would show at once.
func (l *Losses) Look(route *Route, settled Reach, failsClosed bool) (lost bool) {
	outage, err := route.Outage()
	if err != nil {
		return false
	}
	var all []discoveryv1.Endpoint
	for _, slice := range route.Endpoints.Values() {
		all = append(all, slice.Endpoints...)
	}
	return l.see(all, outage && failsClosed, settled.Some || settled.This)
}

func (l *Losses) see(all []discoveryv1.Endpoint, outage, settled bool) (lost bool) {
	gone := l.ready
	l.ready = map[string]bool{}
	for _, endpoint := range all {
		isReady := endpoints.IsReady(endpoint)
		if isReady {
			l.ready[endpoints.Name(endpoint)] = true
		}
		if isReady || ptr.Deref(endpoint.Conditions.Terminating, false) {
			delete(gone, endpoints.Name(endpoint))
		}
	}
	wasClosed := l.isClosed
	l.isClosed = !settled && (l.isClosed || outage)
	return len(gone) > 0 || (wasClosed && !l.isClosed)
}
