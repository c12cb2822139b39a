package policystore

import (
	"github.com/prometheus/client_golang/prometheus"

	"graft.sh/graft/internal/control/watch"
)

// Collectors returns the Store's metrics, for the caller to register.
func (s *Store) Collectors() []prometheus.Collector {
	collectors := []prometheus.Collector{
		watch.StalenessGauge("policies", s.watches.Staleness),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "graft_policies", Help: "Policies in force."},
			func() float64 { return float64(len(s.Resolution().InForce)) }),
	}
	for _, kind := range []ProblemKind{Invalid, CannotRun, Waiting, ReadsLive} {
		collectors = append(collectors, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "graft_policy_errors",
			Help: "Policy files that do not load (invalid), lack something (cannot_run), wait for a name (waiting), " +
				"or read more than the caches hold (reads_live).",
			ConstLabels: prometheus.Labels{"reason": string(kind)},
		}, func() (count float64) {
			for _, problem := range s.Resolution().Problems {
				if problem.Kind == kind {
					count++
				}
			}
			return count
		}))
	}
	return collectors
}
