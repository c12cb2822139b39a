package watch

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// A Group is several watchers, acting as one.
type Group []Watcher

// Run runs them all until ctx ends.
func (g Group) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, w := range g {
		running.Go(func() { w.Run(ctx) })
	}
	running.Wait()
}

// Err returns the first watcher's reason not to be relied on.
func (g Group) Err() error {
	for _, w := range g {
		if err := w.Err(); err != nil {
			return err
		}
	}
	return nil
}

// Staleness returns the greatest.
func (g Group) Staleness() (worst time.Duration) {
	for _, w := range g {
		worst = max(worst, w.Staleness())
	}
	return worst
}

// StalenessGauge exports the staleness of one part's watches.
func StalenessGauge(part string, staleness func() time.Duration) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "graft_stale_seconds", Help: "How long a watch of the API server has been broken; 0 while it works.",
		ConstLabels: prometheus.Labels{"watch": part},
	}, func() float64 { return staleness().Seconds() })
}
