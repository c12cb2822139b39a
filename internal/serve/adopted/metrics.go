package adopted

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"graft.sh/graft/internal/control/loop"
)

// Collector gives metrics for each declaration.
func (s *Services) Collector() prometheus.Collector {
	describe := func(name, help string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, []string{"declaration"}, nil)
	}
	failing := describe("graft_adopted_failing", "1 if the declaration is broken, or its certificate cannot be kept.")
	stuck := describe("graft_adopted_stuck_pods", "Pods of an adopted Service that have not reloaded their certificate.")
	expiry := describe("graft_adopted_expiry_seconds", "Time until the first certificate expires that is published, or that a Pod serves.")
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		for _, one := range *s.running.Load() {
			gauge := func(desc *prometheus.Desc, value float64) {
				out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, one.ConfigMap.Name)
			}
			if one.Err != nil {
				gauge(failing, 1)
				continue
			}
			standing := one.Standing()
			gauge(failing, map[bool]float64{true: 1}[standing.Failure != nil && !errors.Is(standing.Failure, loop.ErrNotYet)])
			if standing.Leaf == nil {
				continue
			}
			end, count := standing.Leaf.NotAfter, 0.0
			for _, pod := range standing.Pods {
				if pod.IsStuck {
					count++
				}
				if pod.Leaf != nil && pod.Leaf.NotAfter.Before(end) {
					end = pod.Leaf.NotAfter
				}
			}
			gauge(stuck, count)
			gauge(expiry, end.Sub(s.own.Clock.Now()).Seconds())
		}
	})
}
