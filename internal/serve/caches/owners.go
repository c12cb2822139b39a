package caches

import (
	"context"

	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
)

// Owner returns an owner's metadata. While a cache is loaded anew for the sake of another policy's keys, the old one serves.
func (c *Cluster) Owner(ctx context.Context, of lineage.Reference, keys policy.OwnerKeys) (string, error) {
	if of.Kind != "" {
		return c.anyOwner(ctx, of, keys)
	}
	cache, err := c.cache(keyOf(of.Resource, owners))
	if err != nil {
		return "", err
	}
	return cache.having(kept{keys: keys}).read(ctx, of.Namespace, of.Name, of.UID)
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
