package caches

import (
	"context"
	"errors"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/pkg/mutate"
)

// Owner returns an owner's metadata, with the keys that any prepared policy reads.
func (c *Cluster) Owner(ctx context.Context, of resource.Name, namespace, name, uid string) (string, error) {
	return policyView{c, nil}.Owner(ctx, of, namespace, name, uid)
}

// For returns the Cluster as one policy sees it. While a cache is loaded anew for the sake of
// another policy, this one is served from the old cache.
func (c *Cluster) For(spec *policy.Spec) mutate.Cluster {
	if spec.Needs.Owners == nil {
		return c
	}
	return policyView{c, &spec.Needs.OwnerKeys}
}

type policyView struct {
	*Cluster
	keys *policy.OwnerKeys // nil for those of all policies
}

func (v policyView) Owner(ctx context.Context, of resource.Name, namespace, name, uid string) (string, error) {
	cache, err := v.cache(keyOf(of, owners))
	if err != nil {
		return "", err
	}
	if v.keys != nil {
		cache = cache.withKeys(*v.keys)
	}
	owner, err := cache.read(ctx, namespace, name, uid)
	if errors.Is(err, ErrNotInstalled) {
		return "", nil
	}
	return owner, err
}

// Kind returns the kind of an owner's resource, without asking the API server.
func (c *Cluster) Kind(of resource.Name) string {
	if cache, err := c.cache(keyOf(of, owners)); err == nil {
		if b := cache.bound.Load(); b != nil {
			return b.Kind
		}
	}
	return ""
}
