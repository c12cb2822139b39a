// Package caches answers the engine's questions from a real cluster.
//
// It watches what the policies need, and nothing before they need it. A request
// is answered from those caches; only a miss reaches the API server.
package caches

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
)

// maxCaches bounds the watches, and the searches for resources that are not installed.
const maxCaches = 100

// A Cluster implements engine.Cluster.
type Cluster struct {
	*Caller
	pool      *pool
	namespace string
	client    kubernetes.Interface
	dynamic   dynamic.Interface
	metadata  metadata.Interface
	flights   flightGroup
	rareReads *readPace
	// selectors and suspects are by the uid of a controller.
	selectors, suspects *utilcache.LRUExpireCache
	// remembered has the owners, and their kinds, that were read live.
	remembered *utilcache.LRUExpireCache

	mu                         sync.Mutex // held by those who replace caches
	caches                     atomic.Pointer[map[cacheKey]*resourceCache]
	changed, namespacesChanged func()
}

// A view is how much of each object a cache keeps.
type view int

const (
	lookups view = iota
	owners
	tokens
)

type cacheKey struct {
	resource.Selection
	view view
}

// kept is what a cache keeps of each object: some keys of an owner, or some fields of any other.
type kept struct {
	keys   policy.OwnerKeys
	fields jsontree.Mask
}

func (k kept) union(other kept) kept {
	return kept{k.keys.Union(other.keys), k.fields.Union(other.fields)}
}

func (k kept) contains(other kept) bool {
	return k.keys.Contains(other.keys) && k.fields.Union(other.fields) == k.fields
}

func (key cacheKey) keptFor(spec *policy.Spec) kept {
	switch {
	case key.view == owners:
		return kept{keys: spec.Needs.OwnerKeys}
	case key.view == tokens || key == namespacesKey():
		return kept{}
	default:
		return kept{fields: spec.Needs.Fields[key.Resource]}
	}
}

// lookupCache returns the cache that can answer a question, or nil.
func (c *Cluster) lookupCache(in resource.Selection) *resourceCache {
	needed := kept{fields: in.Fields}
	in.Fields, in.Holding = "", ""
	if cache := (*c.caches.Load())[cacheKey{in, lookups}]; cache != nil && cache.keep.contains(needed) {
		return cache.having(needed)
	}
	return nil
}

func keyOf(name resource.Name, v view) cacheKey {
	return cacheKey{resource.Selection{Resource: name}, v}
}

func (c *Cluster) tokensKey() cacheKey {
	return cacheKey{resource.Selection{Resource: resource.Secrets, Namespace: c.namespace, Labels: policy.TokenLabel + "=true"}, tokens}
}

// New returns a Cluster that watches nothing yet. Tokens come from namespace.
// Its caches take up at most budget bytes.
func New(config *rest.Config, httpClient *http.Client, namespace string, budget int) (*Cluster, error) {
	c := &Cluster{namespace: namespace, changed: func() {}, namespacesChanged: func() {}, rareReads: newReadPace()}
	c.selectors, c.suspects = utilcache.NewLRUExpireCache(maxControllers), utilcache.NewLRUExpireCache(maxControllers)
	c.remembered = utilcache.NewLRUExpireCache(maxRemembered)
	c.Caller = NewCaller(c.token)
	c.pool = &pool{limit: budget, shelves: map[*shelf]bool{}, overflowed: func() { c.changed() }}
	c.caches.Store(&map[cacheKey]*resourceCache{})
	var errs [3]error
	c.client, errs[0] = kubernetes.NewForConfigAndClient(config, httpClient)
	c.dynamic, errs[1] = dynamic.NewForConfigAndClient(config, httpClient)
	c.metadata, errs[2] = metadata.NewForConfigAndClient(config, httpClient)
	return c, errors.Join(errs[:]...)
}

// OnChange sets what to call when the answer of Check may have changed. Call it
// before Prepare.
func (c *Cluster) OnChange(changed func()) { c.changed = changed }

func (c *Cluster) keysOf(spec *policy.Spec) []cacheKey {
	var keys []cacheKey
	if spec.Needs.Namespaces || spec.Copies != nil {
		keys = append(keys, namespacesKey())
	}
	for _, selection := range spec.Needs.Lookups {
		keys = append(keys, cacheKey{selection, lookups})
	}
	for _, name := range spec.Needs.Owners {
		keys = append(keys, keyOf(name, owners))
	}
	for _, call := range spec.Calls {
		if call.TokenSecret != "" && !slices.Contains(keys, c.tokensKey()) {
			keys = append(keys, c.tokensKey())
		}
	}
	return keys
}

// Prepare starts the caches that the policies need, which run until ctx ends,
// and stops all others. If they need too many, the earlier policies get theirs.
func (c *Cluster) Prepare(ctx context.Context, specs []*policy.Spec) {
	wanted, endpoints := map[cacheKey]kept{}, map[policy.Call]bool{}
	for _, spec := range specs {
		keys := c.keysOf(spec)
		added := slices.DeleteFunc(slices.Clone(keys), func(key cacheKey) bool {
			_, present := wanted[key]
			return present
		})
		if len(wanted)+len(added) > maxCaches {
			continue
		}
		for _, key := range keys {
			if keep, present := wanted[key]; present {
				wanted[key] = keep.union(key.keptFor(spec))
			} else {
				wanted[key] = key.keptFor(spec)
			}
		}
		for _, call := range spec.Calls {
			endpoints[*call] = true
		}
	}
	c.Keep(endpoints)

	c.mu.Lock()
	defer c.mu.Unlock()
	old := *c.caches.Load()
	next := make(map[cacheKey]*resourceCache, len(wanted))
	for key, keep := range wanted {
		next[key] = old[key]
		if old[key] == nil || !old[key].keep.contains(keep) {
			next[key] = c.startCache(ctx, key, keep, old[key])
		}
	}
	c.caches.Store(&next)
	for key, stale := range old {
		if next[key] == nil {
			stale.stop()
		}
	}
}

// Check says why a prepared policy cannot run. While its caches load, the error
// is [watch.ErrSyncing].
func (c *Cluster) Check(spec *policy.Spec) error {
	var loading error
	for _, key := range c.keysOf(spec) {
		cache, err := c.cache(key)
		if err != nil {
			return fmt.Errorf("all policies together may read at most %d resources; look up fewer", maxCaches)
		}
		switch err := cache.unlessOptional(cache.having(key.keptFor(spec)).err()); {
		case errors.Is(err, watch.ErrSyncing):
			loading = err
		case err != nil:
			return err
		}
	}
	return loading
}

// Overflow says which of a policy's resources does not fit in the caches, if any.
func (c *Cluster) Overflow(spec *policy.Spec) error {
	for _, key := range c.keysOf(spec) {
		if cache, err := c.cache(key); err == nil {
			if b := cache.bound.Load(); b != nil && b.shelf.isPartial() {
				return fmt.Errorf("the cluster's %s do not fit in the %d MiB for caches, so some are read from the API server; "+
					"raise the memory limit", key.Selection, c.pool.limit>>20)
			}
		}
	}
	return nil
}

// Used returns the bytes that the caches take up.
func (c *Cluster) Used() int { return c.pool.inUse() }

// Staleness is how long some cache's watch has been broken.
func (c *Cluster) Staleness() (worst time.Duration) {
	for cache := range maps.Values(*c.caches.Load()) {
		if b := cache.bound.Load(); b != nil {
			worst = max(worst, b.feed.Staleness())
		}
	}
	return worst
}

func (c *Cluster) cache(key cacheKey) (*resourceCache, error) {
	if cache := (*c.caches.Load())[key]; cache != nil {
		return cache, nil
	}
	return nil, fmt.Errorf("no policy in force reads %s", key.Selection)
}

// Get reads from the cache that a policy has for a selection. What has none is needed too rarely to be worth one,
// such as a workload that is being scaled.
func (c *Cluster) Get(ctx context.Context, in resource.Selection, namespace, name string) (string, error) {
	if cache := c.lookupCache(in); cache != nil {
		return cache.read(ctx, namespace, name, "")
	}
	if in.Resource == resource.Secrets {
		return "", fmt.Errorf("no policy in force reads %s", in)
	}
	return c.GetLive(ctx, in, namespace, name)
}

// GetLive asks the API server.
func (c *Cluster) GetLive(ctx context.Context, in resource.Selection, namespace, name string) (string, error) {
	if name == "" || len(rest.IsValidPathSegmentName(name)) > 0 {
		return "", nil
	}
	if err := c.rareReads.wait(ctx, 1); err != nil {
		return "", fmt.Errorf("too many %s are being read at once", in.Resource)
	}
	t, builtin := in.Resource.Builtin()
	if !builtin {
		t = resource.Type{Group: in.Resource.Group, Version: in.Version, Resource: in.Resource.Resource}
	}
	object, err := c.dynamic.Resource(t.GroupVersionResource()).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return "", nil
	case apierrors.IsForbidden(err):
		return "", fmt.Errorf("missing permission to get %s; `graft rbac` prints what to grant: %w", in.Resource, err)
	case err != nil:
		return "", err
	}
	return trimObject(object).json, nil
}

func (c *Cluster) token(ctx context.Context, secret string) (string, error) {
	cache, err := c.cache(c.tokensKey())
	if err != nil {
		return "", err
	}
	text, err := cache.read(ctx, c.namespace, secret, "")
	if err == nil && text == "" {
		err = fmt.Errorf("there is no Secret %q in %s with the label %s: \"true\" and the key token",
			secret, c.namespace, policy.TokenLabel)
	}
	if err != nil {
		return "", err
	}
	return jsontree.Literal(text).Str(), nil
}
