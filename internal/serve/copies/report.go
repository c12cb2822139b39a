package copies

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"graft.sh/graft/internal/engine"
)

// A Reason is a kind of problem.
type Reason string

// The reasons.
const (
	NoSource     Reason = "no_source"
	NoPermission Reason = "no_permission"
	NameTaken    Reason = "name_taken"
	Failed       Reason = "failed"
)

// A Problem is what keeps some copies of one source from being made.
type Problem struct {
	// Policy is the first that lists the source.
	Policy  string
	Reason  Reason
	Message string
}

// A Report says how the copies stand.
type Report struct {
	Problems []Problem
	// Pending is set while some are yet to be written or removed.
	Pending bool

	policies []*engine.Policy
}

// Report returns the latest one.
func (c *Copier) Report() Report {
	report := *c.report.Load()
	report.Pending = report.Pending || !slices.Equal(report.policies, c.copying())
	return report
}

// Collectors returns the metrics, for the caller to register.
func (c *Copier) Collectors() (collectors []prometheus.Collector) {
	for _, reason := range []Reason{NoSource, NoPermission, NameTaken, Failed} {
		collectors = append(collectors, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "graft_copy_problems", Help: "Objects that policies copy, of which some copies cannot be made.",
			ConstLabels: prometheus.Labels{"reason": string(reason)},
		}, func() (count float64) {
			for _, problem := range c.report.Load().Problems {
				if problem.Reason == reason {
					count++
				}
			}
			return count
		}))
	}
	return collectors
}
