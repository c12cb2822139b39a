// Package scan goes through the objects of a cluster, with some policies at hand.
package scan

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
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/serve/caches"
	"graft.sh/graft/internal/serve/policystore"
)

// A Scanner goes through a cluster with its user's permissions.
type Scanner struct {
	Objects   dynamic.Interface
	Discovery rest.Interface
	Cluster   *caches.Cluster
	// Policies are those to scan with, and InForce those that the cluster has. Both are sorted by name.
	Policies, InForce []*engine.Policy
	// AreCandidates is set if the two differ.
	AreCandidates bool
	// Pending names the policies whose latest change is not in force.
	Pending []string
	Exclude resource.Exclusions
	// Namespace, if set, is the only one to scan.
	Namespace string
	PageSize  int64
	// Progress is told how far the work has come.
	Progress func(message string)

	impatient impatientCluster
}

// FillCaches loads what the policies read from the cluster. Without that, each scanned object would
// cost API requests of its own.
func (s *Scanner) FillCaches(ctx context.Context) error {
	own := &policy.Spec{Needs: policy.Needs{Namespaces: true, Owners: resource.Workloads()}}
	specs := append(policystore.Specs(slices.Concat(s.Policies, s.InForce)), own)
	s.impatient = impatientCluster{s.Cluster, map[*policy.Call]int{}}
	s.Progress("reading namespaces and owners")
	s.Cluster.Prepare(ctx, specs)
	return wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(specs, func(spec *policy.Spec) bool { return errors.Is(s.Cluster.Check(spec), watch.ErrSyncing) }), nil
	})
}

// Answers returns what the policies are to ask, once the caches are filled.
func (s *Scanner) Answers() engine.Cluster { return &s.impatient }

// Matched returns the resources that the policies match, and some more, sorted.
func (s *Scanner) Matched(more ...resource.Name) []resource.Name {
	names := slices.Clone(more)
	for _, p := range s.Policies {
		names = append(names, slices.DeleteFunc(p.Resources(), func(name resource.Name) bool {
			return name.Subresource != "" || slices.Contains(apiserver.Bindings(), name) // those are never stored
		})...)
	}
	return slices.Compact(slices.SortedFunc(slices.Values(names), resource.Compare))
}

// Each visits the objects of a resource, a page at a time. One that is not installed has none.
func (s *Scanner) Each(ctx context.Context, name resource.Name, visit func(resource.Type, *unstructured.Unstructured)) error {
	var version string
	for _, p := range s.Policies {
		version = cmp.Or(version, p.VersionOf(name))
	}
	t, err := caches.Discover(ctx, s.Discovery, name, version)
	if errors.Is(err, caches.ErrNotInstalled) || (t.ClusterScoped && s.Namespace != "") {
		return nil
	} else if err != nil {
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
			visit(t, &page.Items[i])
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

// JSON returns the text of an object that came from the API server.
func JSON(object *unstructured.Unstructured) string {
	text, _ := object.MarshalJSON() // it was JSON
	return strings.TrimSpace(string(text))
}
