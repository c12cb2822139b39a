package drift

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
)

// An openReport is a Report or a ClusterReport of openreports.io.
type openReport struct {
	metav1.TypeMeta
	Metadata metav1.ObjectMeta `json:"metadata"`
	Source   string            `json:"source"`
	Summary  map[string]int    `json:"summary"`
	Results  []result          `json:"results"`
}

// A result is what one rule came to on one object.
type result struct {
	Policy    string                   `json:"policy"`
	Rule      string                   `json:"rule,omitempty"`
	Result    string                   `json:"result"`
	Message   string                   `json:"message,omitempty"`
	Resources []corev1.ObjectReference `json:"resources"`
	Timestamp metav1.Timestamp         `json:"timestamp"`
}

var verdicts = map[engine.Outcome]string{
	engine.Passed: "pass", engine.Changed: "fail", engine.Refused: "fail", engine.Exempt: "skip", engine.Faulted: "error",
	engine.Warned: "warn", engine.WouldChange: "warn", engine.WouldRefuse: "warn",
}

func (s *Scanner) keepResults(report *Report, o subject, admitted admit.Result) {
	for _, r := range admitted.Reports {
		if r.Fault != nil && engine.FailedRule(r.Fault) == "" {
			s.keep(report, o, result{Policy: r.Policy.Name, Result: "error", Message: r.Fault.Error()})
		}
		for _, rule := range r.AllResults() {
			s.keep(report, o, result{
				Policy: r.Policy.Name, Rule: rule.Rule, Result: verdicts[rule.Outcome], Message: messageOf(r, rule, admitted.Warnings),
			})
		}
	}
}

func messageOf(r *admit.Report, rule engine.Result, warnings []string) string {
	switch rule.Outcome {
	case engine.Passed:
		return ""
	case engine.Changed:
		return "the rule would change this object"
	case engine.Refused:
		return r.Denial
	case engine.Exempt:
		return "exempt: " + cmp.Or(rule.Reason, "no reason is given")
	case engine.Faulted:
		return rule.Cause.Error()
	default:
		isOthers := func(warning string) bool {
			return !strings.Contains(warning, fmt.Sprintf("%q", r.Policy.Name)) || !strings.Contains(warning, rule.Rule)
		}
		return strings.Join(slices.DeleteFunc(slices.Clone(warnings), isOthers), "; ")
	}
}

// keepOutdated names no policy, since the one at fault may be gone. No policy can have this name.
func (s *Scanner) keepOutdated(report *Report, o subject, detail string) {
	s.keep(report, o, result{Policy: "graft.sh/template", Result: "fail", Message: detail})
}

func (s *Scanner) keep(report *Report, o subject, r result) {
	if !s.KeepsResults {
		return
	}
	r.Resources = []corev1.ObjectReference{{
		APIVersion: o.stored.GetAPIVersion(), Kind: o.Kind, Namespace: o.stored.GetNamespace(),
		Name: o.stored.GetName(), UID: o.stored.GetUID(),
	}}
	r.Timestamp.Seconds = time.Now().Unix()
	report.results = append(report.results, r)
}

// OpenReports returns, as YAML, a Report for each namespace, and a ClusterReport for the objects that are in none.
func (r *Report) OpenReports() (string, error) {
	byNamespace := map[string][]result{}
	for _, one := range r.results {
		byNamespace[one.Resources[0].Namespace] = append(byNamespace[one.Resources[0].Namespace], one)
	}
	var documents []string
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		report := openReport{
			TypeMeta: metav1.TypeMeta{APIVersion: "openreports.io/v1alpha1", Kind: "Report"},
			Metadata: metav1.ObjectMeta{Name: "graft", Namespace: namespace}, Source: "graft",
			Summary: map[string]int{"pass": 0, "fail": 0, "warn": 0, "error": 0, "skip": 0}, Results: byNamespace[namespace],
		}
		if namespace == "" {
			report.Kind = "ClusterReport"
		}
		for _, one := range report.Results {
			report.Summary[one.Result]++
		}
		text, err := yaml.Marshal(report)
		if err != nil {
			return "", err
		}
		documents = append(documents, string(text))
	}
	return strings.Join(documents, "---\n"), nil
}
