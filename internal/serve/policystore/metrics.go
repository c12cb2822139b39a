package policystore

import (
	"github.com/prometheus/client_golang/prometheus"
)

// Collectors returns the Store's metrics, for the caller to register.
func (s *Store) Collectors() []prometheus.Collector {
	collectors := []prometheus.Collector{
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "graft_policies", Help: "Policies in force."},
			func() float64 { return float64(len(s.Resolution().InForce)) }),
	}
	for _, kind := range []ProblemKind{Invalid, CannotRun, Waiting, NeverWorks, ReadsLive} {
		collectors = append(collectors, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "graft_policy_errors",
			Help: "Policy files that do not load (invalid), lack something (cannot_run), wait for a name (waiting), " +
				"have a part that can have no effect (never_works), or read more than the caches hold (reads_live).",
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
