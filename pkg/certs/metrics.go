package certs

import (
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/trust"
)

type metrics struct {
	rotations, repairs *prometheus.CounterVec
	all                []prometheus.Collector
}

func newMetrics(k *Keeper) *metrics {
	m := &metrics{
		rotations: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "graft_certificate_rotations_total",
			Help: "Times this replica began to serve a new leaf, under the same CA (leaf) or a new one (ca).",
		}, []string{"certificate"}),
		repairs: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "graft_certificate_repairs_total", Help: "Times this replica restored the Secret or the caBundle.",
		}, []string{"object"}),
	}
	// A counter must exist at zero for its first increase to show.
	m.rotations.WithLabelValues("leaf")
	m.rotations.WithLabelValues("ca")
	m.repairs.WithLabelValues("secret")
	m.repairs.WithLabelValues("bundle")

	expiry := func(certificate string, notAfter func(*trust.Pair) time.Time) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "graft_certificate_expiry_seconds", Help: "Time until the served leaf, or its CA, expires.",
			ConstLabels: prometheus.Labels{"certificate": certificate},
		}, func() float64 {
			if pair := k.serving.Load(); pair != nil {
				return notAfter(pair).Sub(k.options.Clock.Now()).Seconds()
			}
			return math.NaN()
		})
	}
	m.all = []prometheus.Collector{
		m.rotations, m.repairs,
		expiry("leaf", func(p *trust.Pair) time.Time { return p.Certificate.Leaf.NotAfter }),
		expiry("ca", func(p *trust.Pair) time.Time { return p.CA.NotAfter }),
		watch.StalenessGauge("certificates", func() time.Duration { return k.allWatches().Staleness() }),
		targetsCollector(k),
	}
	return m
}

func targetsCollector(k *Keeper) prometheus.Collector {
	const help = "1 if an object that is to hold the caBundle exists and can be kept, otherwise 0."
	desc := prometheus.NewDesc("graft_certificate_target_kept", help, []string{"kind", "name"}, nil)
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		r := k.last.Load()
		for i, ref := range k.targets {
			var kept float64
			if r != nil && r.targets[i].stored != nil && r.targets[i].blocked == nil {
				kept = 1
			}
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, kept, string(ref.Kind), ref.Name)
		}
	})
}

// Collectors returns the Keeper's metrics, for the caller to register.
func (k *Keeper) Collectors() []prometheus.Collector { return k.metrics.all }
