package mutate

import (
	"context"
	"errors"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
)

// A Resource names an API resource by its Group, Resource and Subresource.
type Resource = resource.Name

// A Call is one of a policy's calls: its Name, its URL and how to reach that.
type Call = policy.Call

// A Question is what a rule sends to a [Call]. Its Body is JSON.
type Question = policy.Question

// A Cluster answers what rules ask about the world outside the request. Objects
// are JSON, and empty if not found.
//
// A policy that asks nothing runs with a nil Cluster. One that does ask gets a fault.
type Cluster interface {
	// Get returns a namespace, an object of a policy's lookups, or a workload that is being scaled.
	Get(ctx context.Context, of Resource, namespace, name string) (string, error)
	// Owner returns an object's apiVersion, kind and metadata. Unless uid is
	// empty, an object with another uid counts as not found.
	Owner(ctx context.Context, of Resource, namespace, name, uid string) (string, error)
	// Kind returns the kind that a resource holds, or "" if that is not known.
	Kind(of Resource) string
	// Call POSTs a question and returns the answer.
	Call(ctx context.Context, call *Call, q Question) (string, error)
}

// A Selection is an item of a policy's lookups: a Resource, perhaps narrowed by Namespace, Name or Labels.
type Selection = resource.Selection

// A Lister is a Cluster that can list objects. Without that, a rule that calls list gets a fault.
// Its answers may hold objects beyond the selection, which the engine leaves out.
type Lister interface {
	Cluster
	// GetIn is asked in place of Get, for an item of a policy's lookups that is narrowed.
	GetIn(ctx context.Context, in Selection, namespace, name string) (string, error)
	// List returns the objects of one namespace or, given "", of all.
	List(ctx context.Context, in Selection, namespace string) ([]string, error)
}

// noCluster stands in for a nil Cluster.
type noCluster struct{}

var errNoCluster = errors.New("the rule reads from the cluster, and the Cluster is nil")

func (noCluster) Get(context.Context, Resource, string, string) (string, error) {
	return "", errNoCluster
}

func (noCluster) Owner(context.Context, Resource, string, string, string) (string, error) {
	return "", errNoCluster
}

func (noCluster) Kind(Resource) string { return "" }

func (noCluster) Call(context.Context, *Call, Question) (string, error) { return "", errNoCluster }
