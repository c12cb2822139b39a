package webhook

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"graft.sh/graft/pkg/mutate"
)

type outcome string

const (
	allowed    outcome = "allowed"
	patched    outcome = "patched"
	denied     outcome = "denied"
	fault      outcome = "fault"
	badRequest outcome = "bad_request"
)

func outcomeOf(decision *mutate.Decision) outcome {
	switch {
	case decision.Denial != "":
		return denied
	case decision.Patch != nil:
		return patched
	default:
		return allowed
	}
}

// Metrics count reviews. No label's value comes from a request.
type Metrics struct {
	reviews, rules *prometheus.CounterVec
	durations      *prometheus.HistogramVec
}

// NewMetrics returns Metrics that have yet to be registered.
func NewMetrics() *Metrics {
	labels := []string{"policy", "webhook", "outcome"}
	return &Metrics{
		reviews: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "graft_reviews_total", Help: "Reviews answered."}, labels),
		rules: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "graft_rule_results_total", Help: "What each rule came to."},
			[]string{"policy", "rule", "result", "dry_run"}),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "graft_review_duration_seconds", Help: "Time from a review's headers to its answer.",
			Buckets: []float64{.0001, .00025, .0005, .001, .0025, .01, .05, .25, 1, 5},
		}, labels),
	}
}

// Collectors returns the metrics, for the caller to register.
func (m *Metrics) Collectors() []prometheus.Collector {
	return []prometheus.Collector{m.reviews, m.rules, m.durations}
}

// Forget drops the series of a policy that is gone.
func (m *Metrics) Forget(policy string) {
	m.reviews.DeletePartialMatch(prometheus.Labels{"policy": policy})
	m.rules.DeletePartialMatch(prometheus.Labels{"policy": policy})
	m.durations.DeletePartialMatch(prometheus.Labels{"policy": policy})
}

// ForgetRule drops the series of a rule that its policy no longer has.
func (m *Metrics) ForgetRule(policy, rule string) {
	m.rules.DeletePartialMatch(prometheus.Labels{"policy": policy, "rule": rule})
}

func (m *Metrics) countRule(policy string, result mutate.Result, dryRun bool) {
	m.rules.WithLabelValues(policy, result.Rule, string(result.Outcome), strconv.FormatBool(dryRun)).Inc()
}

func (m *Metrics) observe(c *call, result outcome, took time.Duration) {
	m.reviews.WithLabelValues(c.policyLabel(), c.webhook, string(result)).Inc()
	m.durations.WithLabelValues(c.policyLabel(), c.webhook, string(result)).Observe(took.Seconds())
}

// policyLabel is the policy's name, unless that is only what some caller typed.
func (c *call) policyLabel() string {
	if c.known {
		return c.name
	}
	return ""
}
