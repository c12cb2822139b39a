package engine

import (
	"context"
	"errors"

	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
)

// A Cluster answers what rules ask about the world outside the request. Objects are JSON, and empty if not found.
// An answer may hold objects beyond the selection, which the engine leaves out.
type Cluster interface {
	Get(ctx context.Context, in resource.Selection, namespace, name string) (string, error)
	// List returns the objects of one namespace or, given "", of all.
	List(ctx context.Context, in resource.Selection, namespace string) ([]string, error)
	// Owner returns an object's apiVersion, kind and metadata, with at least some of its labels and annotations.
	Owner(ctx context.Context, of lineage.Reference, keys policy.OwnerKeys) (string, error)
	// Kind returns the kind that a resource of owners holds, or "" if that is not known.
	Kind(of resource.Name) string
	// Controller returns at least an object's kind and spec.selector. Unless it is needed, the Cluster may give "" for
	// one whose selector it has no cause to think demands that a label is absent.
	Controller(ctx context.Context, of lineage.Reference, isNeeded bool) (string, error)
	// Call POSTs a question and returns the answer.
	Call(ctx context.Context, call *policy.Call, q policy.Question) (string, error)
}

// NoCluster is a Cluster that gives a fault for every question.
type NoCluster struct{}

var errNoCluster = errors.New("the rule reads from the cluster, and there is none")

// Get fails.
func (NoCluster) Get(context.Context, resource.Selection, string, string) (string, error) {
	return "", errNoCluster
}

// List fails.
func (NoCluster) List(context.Context, resource.Selection, string) ([]string, error) {
	return nil, errNoCluster
}

// Owner fails.
func (NoCluster) Owner(context.Context, lineage.Reference, policy.OwnerKeys) (string, error) {
	return "", errNoCluster
}

// Kind knows none.
func (NoCluster) Kind(resource.Name) string { return "" }

// Controller finds none.
func (NoCluster) Controller(context.Context, lineage.Reference, bool) (string, error) { return "", nil }

// Call fails.
func (NoCluster) Call(context.Context, *policy.Call, policy.Question) (string, error) {
	return "", errNoCluster
}
