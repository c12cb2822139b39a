// Package drift finds the stored objects that today's policies would change or refuse.
package drift

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/cli/scan"
	"graft.sh/graft/internal/kube/resource"
)

// A Scanner looks for drift.
type Scanner struct {
	scan.Scanner
	set *admit.Set
}

// A Need is what it would take to bring an object in line.
type Need string

// The needs.
const (
	// Metadata is a change of labels and annotations alone, which an update would make.
	Metadata Need = "metadata"
	// Update would change more than those. For a workload that is a rollout.
	Update Need = "update"
	// Restart is for a Pod, or anything else that must be made anew.
	Restart Need = "restart"
	// Refused is an object that could not be created today.
	Refused Need = "refused"
	// Unknown is an object on which a policy failed.
	Unknown Need = "unknown"
)

// A Finding is one object that has drifted.
type Finding struct {
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Need      Need   `json:"need"`
	// Detail names the rules, or gives the refusal or fault.
	Detail string `json:"detail"`
	Fixed  bool   `json:"fixed"`
	// NotFixed says why an attempt to fix the object failed.
	NotFixed string `json:"notFixed,omitempty"`

	of      schema.GroupVersionResource
	version string
}

// A Workload is the top owner of Pods that need a restart.
type Workload struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// A Report is the result of a scan. Its JSON is a public format.
type Report struct {
	Scanned  int        `json:"scanned"`
	Findings []Finding  `json:"findings"`
	Restart  []Workload `json:"restart"`
	// NotChecked says which resources could not be read, and which policies were left out.
	NotChecked []string `json:"notChecked"`
}

// Clean reports whether everything was checked, and nothing is left to do.
func (r *Report) Clean() bool {
	return len(r.NotChecked) == 0 && !slices.ContainsFunc(r.Findings, func(f Finding) bool { return !f.Fixed })
}

// Scan reads every object that a policy matches, and writes nothing.
func (s *Scanner) Scan(ctx context.Context) (*Report, error) {
	if err := s.FillCaches(ctx); err != nil {
		return nil, err
	}
	s.set = admit.NewSet(s.Policies...)
	report := &Report{Findings: []Finding{}, Restart: []Workload{}, NotChecked: []string{}}
	for _, name := range s.Pending {
		report.NotChecked = append(report.NotChecked, fmt.Sprintf("policy %q, whose latest change is not in force; run graft status", name))
	}
	for _, name := range s.Matched() {
		err := s.Each(ctx, name, func(t resource.Type, object *unstructured.Unstructured) error {
			return s.examine(ctx, t, object, report)
		})
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil {
			report.NotChecked = append(report.NotChecked, fmt.Sprintf("%s: %v", name, err))
		}
	}
	slices.SortFunc(report.Restart, func(a, b Workload) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Kind, b.Kind), strings.Compare(a.Name, b.Name))
	})
	report.Restart = slices.Compact(report.Restart)
	return report, nil
}
