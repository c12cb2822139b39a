package webhook

import (
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"graft.sh/graft/internal/engine"
)

type outcome string

const (
	allowed    outcome = "allowed"
	patched    outcome = "patched"
	denied     outcome = "denied"
	fault      outcome = "fault"
	badRequest outcome = "bad_request"
)

func outcomeOf(hasFailed, isDenied, isPatched bool) outcome {
	switch {
	case hasFailed:
		return fault
	case isDenied:
		return denied
	case isPatched:
		return patched
	default:
		return allowed
	}
}

// Why a call is refused.
const noKey, excludedNamespace = "key", "namespace"

// Metrics count reviews. No label's value comes from a request.
type Metrics struct {
	reviews, rules, refusals *prometheus.CounterVec
	durations                *prometheus.HistogramVec
}

// NewMetrics returns Metrics that have yet to be registered.
func NewMetrics() *Metrics {
	labels := []string{"policy", "webhook", "outcome"}
	m := &Metrics{
		refusals: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "graft_calls_refused_total", Help: "Calls that were not the API server's.",
		}, []string{"reason"}),
		reviews: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "graft_reviews_total", Help: "Reviews answered."}, labels),
		rules: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "graft_rule_results_total", Help: "What each rule came to."},
			[]string{"policy", "rule", "result", "dry_run"}),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "graft_review_duration_seconds", Help: "Time from a review's headers to its answer.",
			Buckets: []float64{.0001, .00025, .0005, .001, .0025, .01, .05, .25, 1, 5},
		}, labels),
	}
	// A counter must exist at zero for its first increase to show.
	m.refusals.WithLabelValues(noKey)
	m.refusals.WithLabelValues(excludedNamespace)
	return m
}

// Collectors returns the metrics, for the caller to register.
func (m *Metrics) Collectors() []prometheus.Collector {
	return []prometheus.Collector{m.reviews, m.rules, m.refusals, m.durations}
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

func (m *Metrics) countRule(policy string, result engine.Result, dryRun bool) {
	m.rules.WithLabelValues(policy, result.Rule, string(result.Outcome), strconv.FormatBool(dryRun)).Inc()
}

// observe counts a call once for each policy that it ran, without the time that the others took.
func (m *Metrics) observe(c *call, result outcome, took time.Duration) {
	count := func(policy string, result outcome, took time.Duration) {
		m.reviews.WithLabelValues(policy, c.webhook, string(result)).Inc()
		m.durations.WithLabelValues(policy, c.webhook, string(result)).Observe(took.Seconds())
	}
	if len(c.reports) == 0 {
		count("", result, took)
	}
	for _, report := range c.reports {
		took -= report.Took
	}
	for _, report := range c.reports {
		changed := slices.ContainsFunc(report.Results, func(r engine.Result) bool { return r.Outcome == engine.Changed })
		count(report.Policy.Name, outcomeOf(report.Fault != nil, report.Denial != "", changed), max(took, 0)+report.Took)
	}
}
