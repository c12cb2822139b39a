package health

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
)

var errNotListening = errors.New("not listening")

type check struct {
	name string
	run  func() error
}

// AddCheck makes readiness depend on run, which says what is wrong or returns
// nil. It runs on every probe, so it must be quick and call no API.
func (s *Server) AddCheck(name string, run func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.checks = append(s.checks, check{name, run})
}

func (s *Server) currentChecks() []check {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.checks)
}

func (s *Server) checkListener() error {
	if s.port.Load() == 0 {
		return errNotListening
	}
	return nil
}

// Ready returns every failing check, each with its name and reason, or nil.
func (s *Server) Ready() error {
	var failures []error
	for _, c := range s.currentChecks() {
		if err := c.run(); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", c.name, err))
		}
	}
	return errors.Join(failures...)
}

func (s *Server) probeHandler() http.Handler {
	mux := http.NewServeMux()
	// A restart cures nothing that readiness reports, so liveness asks only for an answer.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := s.probe(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	return mux
}

// probe is Ready as the kubelet sees it. From its first pass on, requests may come.
func (s *Server) probe() error {
	err := s.Ready()
	s.logReadiness(err)
	if err == nil {
		s.wasReady.Store(true)
	}
	return err
}

// logReadiness logs a change, since the kubelet's events leave the reason out.
func (s *Server) logReadiness(err error) {
	ready := err == nil
	changed := s.ready.Swap(ready) != ready
	switch {
	case ready && changed:
		s.log.Info("Ready")
	case !ready && !s.draining.Load() && (changed || s.complaints.Allow()):
		s.log.Info("Not ready", "reason", err.Error())
	}
}

// Collector returns the state of each check as a metric, for the caller to register.
func (s *Server) Collector() prometheus.Collector {
	desc := prometheus.NewDesc("graft_readiness_check", "1 if the readiness check passes, otherwise 0.", []string{"check"}, nil)
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		for _, c := range s.currentChecks() {
			var value float64
			if c.run() == nil {
				value = 1
			}
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, c.name)
		}
	})
}
