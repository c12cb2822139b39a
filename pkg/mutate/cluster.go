package mutate

import (
	"context"
	"errors"
	"time"

	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
)

// A Resource names an API resource, such as ingresses in the group networking.k8s.io.
type Resource struct{ Group, Resource, Subresource string }

// String spells the name as kubectl does.
func (r Resource) String() string { return resource.Name(r).String() }

// A Call is one of a policy's calls.
type Call struct {
	Name, URL string
	// CABundle is PEM. Without it the system's roots are to be trusted.
	CABundle string
	// TokenSecret names the Secret that holds the bearer token, if any.
	TokenSecret       string
	Timeout, CacheFor time.Duration
}

// A Question is what a rule sends to a [Call].
type Question struct {
	// Body is JSON.
	Body   []byte
	DryRun bool
}

// A Cluster answers what rules ask about the world outside the request. Objects
// are JSON, and empty if not found.
//
// A policy that asks nothing runs with a nil Cluster. One that does ask gets a fault.
type Cluster interface {
	// Get returns an object: a namespace, one that a rule looks up, or one that the request bears on, such as a Pod's controller.
	Get(ctx context.Context, of Resource, namespace, name string) (string, error)
	// Owner returns an object's apiVersion, kind and metadata. Unless uid is
	// empty, an object with another uid counts as not found.
	Owner(ctx context.Context, of Resource, namespace, name, uid string) (string, error)
	// Kind returns the kind that a resource holds, or "" if that is not known.
	Kind(of Resource) string
	// Call POSTs a question and returns the answer.
	Call(ctx context.Context, call *Call, q Question) (string, error)
}

// A Lister is a Cluster that can list objects. Without that, a rule that calls list gets a fault.
type Lister interface {
	Cluster
	// List returns the objects of one namespace or, given "", of all.
	List(ctx context.Context, of Resource, namespace string) ([]string, error)
}

// An adapter is a Cluster as the engine sees it.
type adapter struct{ cluster Cluster }

func (a adapter) Get(ctx context.Context, in resource.Selection, namespace, name string) (string, error) {
	return a.cluster.Get(ctx, Resource(in.Resource), namespace, name)
}

func (a adapter) List(ctx context.Context, in resource.Selection, namespace string) ([]string, error) {
	if lister, ok := a.cluster.(Lister); ok {
		return lister.List(ctx, Resource(in.Resource), namespace)
	}
	return nil, errors.New("the rule lists objects, and the Cluster is no Lister")
}

func (a adapter) Owner(ctx context.Context, of lineage.Reference, _ policy.OwnerKeys) (string, error) {
	return a.cluster.Owner(ctx, Resource(of.Resource), of.Namespace, of.Name, of.UID)
}

func (a adapter) Kind(of resource.Name) string { return a.cluster.Kind(Resource(of)) }

func (a adapter) Controller(ctx context.Context, of lineage.Reference, isNeeded bool) (string, error) {
	if !isNeeded {
		return "", nil
	}
	return a.cluster.Get(ctx, Resource(of.Resource), of.Namespace, of.Name)
}

func (a adapter) Call(ctx context.Context, call *policy.Call, q policy.Question) (string, error) {
	return a.cluster.Call(ctx, new(Call(*call)), Question{q.Body, q.DryRun})
}
