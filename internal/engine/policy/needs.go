package policy

import (
	"slices"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
)

// Needs are what a policy reads from the cluster.
type Needs struct {
	Namespaces bool
	Lookups    []resource.Selection
	// Fields are what expressions read of the objects of each lookup. A resource that is not here is read whole.
	Fields map[resource.Name]jsontree.Mask
	// Owners are the resources that lineage rules walk through. Only their metadata is read, and of
	// its labels and annotations only OwnerKeys.
	Owners    []resource.Name
	OwnerKeys OwnerKeys
	// AnyOwner is set if they also walk through any other resource that may be read.
	AnyOwner bool
}

// OwnerKeys are the labels and annotations that policies read from owners. The
// key "*" stands for all. The lists are sorted.
type OwnerKeys struct {
	Labels, Annotations []string
}

// AddPath notes that everything at and below a path in an owner is read.
func (k *OwnerKeys) AddPath(path []string) {
	if len(path) > 0 && path[0] != "metadata" {
		return
	}
	key := "*"
	if len(path) > 2 {
		key = path[2]
	}
	if len(path) < 2 || path[1] == "labels" {
		k.Labels = union(k.Labels, key)
	}
	if len(path) < 2 || path[1] == "annotations" {
		k.Annotations = union(k.Annotations, key)
	}
}

// Union returns the keys of both.
func (k OwnerKeys) Union(other OwnerKeys) OwnerKeys {
	return OwnerKeys{union(k.Labels, other.Labels...), union(k.Annotations, other.Annotations...)}
}

// Contains reports whether k has every key of other.
func (k OwnerKeys) Contains(other OwnerKeys) bool {
	if slices.Equal(k.Labels, other.Labels) && slices.Equal(k.Annotations, other.Annotations) {
		return true
	}
	both := k.Union(other)
	return len(both.Labels) == len(k.Labels) && len(both.Annotations) == len(k.Annotations)
}

func union(keys []string, more ...string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(keys, more))))
}
