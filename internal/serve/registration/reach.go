package registration

import (
	"cmp"
	"errors"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"

	"graft.sh/graft/internal/control/endpoints"
	"graft.sh/graft/internal/control/watch"
)

// Reach says whether the API server can be counted on to get through: to some
// replica, to this one, and to those of this rollout alone.
type Reach struct{ Some, This, Alone bool }

// suffices reports whether entries may depend on Graft. Other replicas vouch only for
// the address that is registered, so entries that are to move need this one.
func (r Reach) suffices(moving bool) bool { return r.This || (r.Some && !moving) }

// A Route follows the API server's way to Graft.
type Route struct {
	*endpoints.Service
	settings Settings
}

// NewRoute returns the Route through a Service that someone else watches.
func NewRoute(service *endpoints.Service, s Settings) *Route { return &Route{service, s} }

// Err says why the way is not known.
func (r *Route) Err() error {
	if r.settings.URL != "" {
		return r.Endpoints.Err()
	}
	return cmp.Or(r.Endpoints.Err(), r.Spec.Err())
}

// CheckAddress says why the entries that this replica would write do not lead to the port that it
// listens on. Those that are there now do not count: they move once this replica is ready.
func (r *Route) CheckAddress(listening int32) error {
	if r.settings.URL != "" {
		return nil
	}
	return r.Leads(r.settings.Port, listening)
}

// CheckAlone fails while a replica of another rollout than a Pod's may be getting new connections.
// Until the endpoints are known, the error is [watch.ErrSyncing].
func (r *Route) CheckAlone(pod string) error {
	own := replicaSetOf(pod)
	if own == "" {
		return nil
	}
	if err := r.Endpoints.Err(); errors.Is(err, watch.ErrSyncing) {
		return err
	}
	if r.Endpoints.HasReady(func(endpoint discoveryv1.Endpoint) bool { return replicaSetOf(endpoints.Name(endpoint)) != own }) {
		return errors.New("the replicas of the earlier rollout have not put it in force, so it waits until they are gone")
	}
	return nil
}

// Open says which ways are open at this moment, given this replica's Pod and its readiness.
func (r *Route) Open(pod string, ready bool) Reach {
	alone := r.CheckAlone(pod) == nil
	if r.settings.URL != "" {
		return Reach{This: ready, Alone: alone} // a URL has no endpoints
	}
	some := r.Endpoints.AnyReady()
	return Reach{Some: some, This: ready && (some || r.IsExternalName()), Alone: alone}
}

// A Streak records since when each way has been open. Service proxies lag, so a way
// counts only once it has been open for a while. The zero value has none open.
type Streak struct{ some, this, alone time.Time }

// Extend returns the streak after another look.
func (s Streak) Extend(open Reach, now time.Time) Streak {
	since := func(start time.Time, isOpen bool) time.Time {
		if !isOpen {
			return time.Time{}
		}
		return cmp.Or(start, now)
	}
	return Streak{since(s.some, open.Some), since(s.this, open.This), since(s.alone, open.Alone)}
}

// Settled returns the ways that have been open for the settle time.
func (s Streak) Settled(settle time.Duration, now time.Time) Reach {
	lasted := func(since time.Time) bool { return !since.IsZero() && now.Sub(since) >= settle }
	return Reach{Some: lasted(s.some), This: lasted(s.this), Alone: lasted(s.alone)}
}
