package serve

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"graft.sh/graft/internal/control/target"
)

const (
	maxScrapers, maxScrapes = 64, 8
	scrapeTimeout           = 10 * time.Second
)

// serveMetrics serves controller-runtime's registry, with the replica's collectors added.
func (r *replica) serveMetrics(ctx context.Context) error {
	if r.MetricsAddr == "0" {
		return nil
	}
	for _, collector := range r.collectors {
		if err := metrics.Registry.Register(collector); err != nil {
			return fmt.Errorf("registering metrics: %w", err)
		}
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", r.MetricsAddr)
	if err != nil {
		return fmt.Errorf("listening for metrics: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(metrics.Registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	server := &http.Server{Handler: mux, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout, MaxHeaderBytes: 32 << 10}
	server.SetKeepAlivesEnabled(false) // an idle scraper would hold one of the few places
	return r.manager.Add(&manager.Server{
		Name: "metrics", Server: server, Listener: netutil.LimitListener(listener, maxScrapers), ShutdownTimeout: new(time.Second),
	})
}

func shareGauge(part string, budget int, used func() int) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "graft_memory_budget_used_ratio", Help: "How much of its memory budget a part of Graft takes up; 1 is all.",
		ConstLabels: prometheus.Labels{"part": part},
	}, func() float64 { return float64(used()) / float64(budget) })
}

// entryGauge counts the entries of a configuration. Read gives nil for one that does not exist.
func entryGauge(configuration string, read func() *target.Target) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "graft_webhook_entries", Help: "Entries in the webhook configuration, or -1 if it does not exist.",
		ConstLabels: prometheus.Labels{"configuration": configuration},
	}, func() float64 {
		if stored := read(); stored != nil {
			return float64(len(stored.Slots))
		}
		return -1
	})
}
