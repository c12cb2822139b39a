// Package drift finds the stored objects that today's policies would change or refuse.
package drift

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/cli/scan"
	"graft.sh/graft/internal/kube/resource"
)

// A Scanner looks for drift.
type Scanner struct {
	scan.Scanner
	// KeepsResults has the scan collect what [Report.OpenReports] needs.
	KeepsResults bool

	set, inForce *admit.Set
	controllers  map[types.UID]*controller
	// refused holds the workloads that have a Pod which would be refused.
	refused map[Workload]bool
	// templateless counts the Pods that were judged only as they stand.
	templateless int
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

// A Workload is the top owner of some Pods.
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
	// Notes say what no scan can know.
	Notes []string `json:"notes,omitempty"`

	results []result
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
	s.set, s.inForce = admit.NewSet(s.Policies...), admit.NewSet(s.InForce...)
	s.controllers, s.refused, s.templateless = map[types.UID]*controller{}, map[Workload]bool{}, 0
	report := &Report{Findings: []Finding{}, Restart: []Workload{}, NotChecked: []string{}}
	for _, name := range s.Pending {
		report.NotChecked = append(report.NotChecked, fmt.Sprintf("policy %q, whose latest change is not in force; run graft status", name))
	}
	visit := func(name resource.Name, examine func(context.Context, subject, *Report)) {
		err := s.Each(ctx, name, func(t resource.Type, stored *unstructured.Unstructured) {
			excluded := s.Exclude.Has(stored.GetNamespace()) || (name == resource.Namespaces && s.Exclude.Has(stored.GetName()))
			if !excluded && stored.GetDeletionTimestamp() == nil {
				examine(ctx, newSubject(t, stored), report)
			}
		})
		if err != nil {
			report.leaveOut(fmt.Sprintf("%s: %v", name, err))
		}
	}
	// Pods may have what a deleted policy gave them, so they count even if no policy in force matches them.
	matched := s.Matched()
	hasPods := !s.AreCandidates || slices.Contains(matched, resource.Pods)
	if hasPods {
		for _, name := range resource.Workloads() {
			visit(name, s.noteController)
		}
		matched = s.Matched(resource.Pods)
	}
	for _, name := range matched {
		visit(name, s.examine)
	}
	if slices.Contains(s.Matched(), resource.Pods) {
		for _, name := range resource.Workloads() {
			visit(name, s.examineTemplate)
		}
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	report.Notes = s.notes()
	slices.SortFunc(report.Restart, func(a, b Workload) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Kind, b.Kind), strings.Compare(a.Name, b.Name))
	})
	report.Restart = slices.Compact(report.Restart)
	return report, nil
}

func (r *Report) leaveOut(what string) {
	if !slices.Contains(r.NotChecked, what) {
		r.NotChecked = append(r.NotChecked, what)
	}
}

func (s *Scanner) notes() (notes []string) {
	if s.templateless > 0 {
		const note = "Pods with no template to compare them with, in which an old default or a deleted policy does not show: %d"
		notes = append(notes, fmt.Sprintf(note, s.templateless))
	}
	for _, p := range s.Policies {
		for _, rule := range slices.Concat(slices.Collect(maps.Values(p.Rules))...) {
			if rule.Reads.Requester {
				notes = append(notes, fmt.Sprintf("rule %s/%s reads the requester, whom no stored object records", p.Name, rule.Name))
			}
		}
	}
	slices.Sort(notes)
	return slices.Compact(notes)
}
