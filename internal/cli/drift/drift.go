// Package drift finds the stored objects that today's policies would change or refuse.
package drift

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/serve/caches"
	"graft.sh/graft/internal/serve/policystore"
	"graft.sh/graft/pkg/mutate"
)

// A Scanner goes through a cluster with its user's permissions.
type Scanner struct {
	Objects   dynamic.Interface
	Discovery rest.Interface
	Cluster   *caches.Cluster
	// Policies are those in force, sorted by name.
	Policies []*mutate.Policy
	// Pending names the policies whose latest change is not in force.
	Pending []string
	Exclude resource.Exclusions
	// Namespace, if set, is the only one to scan.
	Namespace string
	PageSize  int64
	// Progress is told how far the work has come.
	Progress func(message string)

	cluster impatientCluster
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
	if err := s.fillCaches(ctx); err != nil {
		return nil, err
	}
	s.cluster = impatientCluster{s.Cluster, map[*policy.Call]int{}}
	var names []resource.Name
	for _, p := range s.Policies {
		names = append(names, slices.DeleteFunc(p.Resources(), func(name resource.Name) bool { return name.Subresource != "" })...)
	}
	report := &Report{Findings: []Finding{}, Restart: []Workload{}, NotChecked: []string{}}
	for _, name := range s.Pending {
		report.NotChecked = append(report.NotChecked, fmt.Sprintf("policy %q, whose latest change is not in force; run graft status", name))
	}
	for _, name := range slices.Compact(slices.SortedFunc(slices.Values(names), resource.Compare)) {
		err := s.scanResource(ctx, name, report)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil && !errors.Is(err, caches.ErrNotInstalled) {
			report.NotChecked = append(report.NotChecked, fmt.Sprintf("%s: %v", name, err))
		}
	}
	slices.SortFunc(report.Restart, func(a, b Workload) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Kind, b.Kind), strings.Compare(a.Name, b.Name))
	})
	report.Restart = slices.Compact(report.Restart)
	return report, nil
}

// fillCaches loads what the policies read from the cluster. Without that, each scanned object would
// cost API requests of its own.
func (s *Scanner) fillCaches(ctx context.Context) error {
	specs := append(policystore.Specs(s.Policies), &policy.Spec{Needs: policy.Needs{Namespaces: true, Owners: resource.Workloads()}})
	s.Progress("reading namespaces and owners")
	s.Cluster.Prepare(ctx, specs)
	return wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(specs, func(spec *policy.Spec) bool { return errors.Is(s.Cluster.Check(spec), watch.ErrSyncing) }), nil
	})
}

func (s *Scanner) scanResource(ctx context.Context, name resource.Name, report *Report) error {
	var version string
	for _, p := range s.Policies {
		version = cmp.Or(version, policy.VersionOf(&p.Spec, name))
	}
	t, err := caches.Discover(ctx, s.Discovery, name, version)
	if err != nil || (t.ClusterScoped && s.Namespace != "") {
		return err
	}
	client := s.Objects.Resource(t.GroupVersionResource()).Namespace(s.Namespace)
	options := metav1.ListOptions{Limit: s.PageSize}
	count := 0
	for {
		page, err := client.List(ctx, options)
		// In a slow scan the continue token can expire. The API server's error then carries a new
		// token, which goes on from the same place in newer data.
		if expired, ok := errors.AsType[*apierrors.StatusError](err); ok && expired.ErrStatus.Continue != "" {
			options.Continue = expired.ErrStatus.Continue
			continue
		} else if err != nil {
			return err
		}
		for i := range page.Items {
			if err := s.examine(ctx, t, &page.Items[i], report); err != nil {
				return err
			}
		}
		count += len(page.Items)
		if left := page.GetRemainingItemCount(); left != nil {
			s.Progress(fmt.Sprintf("%s: %d of %d", name, count, int64(count)+*left))
		} else {
			s.Progress(fmt.Sprintf("%s: %d", name, count))
		}
		options.Continue = page.GetContinue()
		if options.Continue == "" {
			return nil
		}
	}
}
