package caches

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/control/watch"
)

const (
	readTimeout, staleReadTimeout = 5 * time.Second, 200 * time.Millisecond
	// discoveryInterval paces the search for a resource that is not installed.
	discoveryInterval = 2 * time.Second
	// A missing owner is asked for with each of its dependents, so the miss is
	// remembered. A missing lookup is not: someone may be creating it just now.
	maxMissing, missingFor = 1024, 10 * time.Second
)

// A resourceCache follows one resource, from before its CRD is installed until after.
type resourceCache struct {
	cacheKey
	cluster *Cluster
	keep    kept
	cancel  func()
	reads   *readPace
	missing *utilcache.LRUExpireCache

	// earlier is the cache that this one replaces, which keeps less of each object. It serves
	// the policies that need no more, until this one has loaded.
	earlier atomic.Pointer[resourceCache]

	bound     atomic.Pointer[binding] // nil until the resource is found
	unbound   atomic.Pointer[error]   // why not
	discovery *rate.Limiter
}

// startCache starts a cache. If it replaces one, it takes over what that found, and stops it in time.
func (c *Cluster) startCache(ctx context.Context, key cacheKey, keep kept, replaced *resourceCache) *resourceCache {
	ctx, cancel := context.WithCancel(ctx)
	s := &resourceCache{
		cacheKey: key, cluster: c, keep: keep, cancel: cancel,
		reads:     newReadPace(),
		missing:   utilcache.NewLRUExpireCache(maxMissing),
		discovery: rate.NewLimiter(rate.Every(discoveryInterval), 3),
	}
	s.unbound.Store(new(fmt.Errorf("%s: %w", key.Resource, watch.ErrSyncing)))
	if t, builtin := key.Resource.Builtin(); builtin {
		s.bound.Store(s.bind(t))
	} else if replaced != nil {
		if b := replaced.bound.Load(); b != nil {
			s.bound.Store(s.bind(b.Type))
		}
	}
	if replaced != nil {
		// If that had yet to load too, the one before it is the warm one.
		warm := replaced.earlier.Swap(nil)
		if warm != nil {
			replaced.stop()
		}
		s.earlier.Store(cmp.Or(warm, replaced))
	}
	go func() {
		wait.UntilWithContext(ctx, s.follow, discoveryInterval)
		if b := s.bound.Load(); b != nil {
			b.shelf.close()
		}
	}()
	return s
}

func (s *resourceCache) stop() {
	s.cancel()
	s.stopEarlier()
}

func (s *resourceCache) stopEarlier() {
	if earlier := s.earlier.Swap(nil); earlier != nil {
		earlier.stop()
	}
}

// having returns the warmest cache that has some parts of each object.
func (s *resourceCache) having(needed kept) *resourceCache {
	if earlier := s.earlier.Load(); earlier != nil && earlier.keep.contains(needed) {
		return earlier
	}
	return s
}

// follow watches the resource for as long as it is served.
func (s *resourceCache) follow(ctx context.Context) {
	b, err := s.find(ctx)
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var lastVerdict atomic.Value // only a change of it is worth passing on
	b.feed.Changed = func() {
		err := b.feed.Err()
		if err == nil {
			s.stopEarlier()
		}
		if apierrors.IsNotFound(err) { // the CRD is gone, or has another version now
			s.unbound.Store(new(fmt.Errorf("%s: %w", s.Resource, ErrNotInstalled)))
			s.bound.Store(nil)
			b.shelf.close()
			cancel()
		}
		if b.roll != nil {
			s.cluster.namespacesChanged()
		}
		verdict := fmt.Sprint(err, b.shelf.isPartial())
		if before := lastVerdict.Swap(verdict); before != verdict {
			s.cluster.changed()
		}
	}
	b.feed.Run(ctx)
}

// find returns the binding, asking discovery for it if it has not just done so.
func (s *resourceCache) find(ctx context.Context) (*binding, error) {
	if b := s.bound.Load(); b != nil {
		return b, nil
	}
	_, err := s.cluster.flights.Do(ctx, fmt.Sprintf("find %p", s), readTimeout, func(ctx context.Context) (string, error) {
		if s.bound.Load() != nil || !s.discovery.Allow() {
			return "", nil
		}
		t, err := Discover(ctx, s.cluster.client.Discovery().RESTClient(), s.Resource, "")
		if err == nil {
			s.bound.Store(s.bind(t))
		} else if before := s.unbound.Swap(&err); (*before).Error() != err.Error() {
			s.cluster.changed()
		}
		return "", nil
	})
	if b := s.bound.Load(); b != nil {
		return b, nil
	}
	return nil, cmp.Or(err, *s.unbound.Load())
}

func (s *resourceCache) err() error {
	b := s.bound.Load()
	if b == nil {
		return *s.unbound.Load()
	}
	err := b.err()
	if apierrors.IsForbidden(err) {
		return missingPermission(s.Selection)
	}
	return err
}

// unlessOptional leaves out the error that a resource is not installed, if it need not be.
func (s *resourceCache) unlessOptional(err error) error {
	if errors.Is(err, ErrNotInstalled) && (s.Optional || s.view == owners) {
		return nil
	}
	return err
}

// read returns an object, going to the API server if the cache may be behind.
func (s *resourceCache) read(ctx context.Context, namespace, name, uid string) (string, error) {
	b, err := s.find(ctx)
	if err != nil {
		return "", s.unlessOptional(err)
	}
	if b.ClusterScoped {
		namespace = ""
	} else if namespace == "" || len(rest.IsValidPathSegmentName(namespace)) > 0 {
		return "", nil
	}
	if name == "" || len(rest.IsValidPathSegmentName(name)) > 0 {
		return "", nil
	}
	if held, ok := b.shelf.get(namespace, name); ok && (uid == "" || uid == held.uid) {
		// What is no longer watched must not be believed. What a first list has brought so far is fresh.
		switch err := b.feed.Err(); {
		case err == nil && s.cacheKey == namespacesKey() && b.feed.Staleness() > 0:
			// Its labels decide which policies apply. But with the API server out of reach, the old ones are better than none.
			patience, cancel := context.WithTimeout(ctx, staleReadTimeout)
			defer cancel()
			live, _ := s.readLive(patience, b, namespace, name, uid)
			return cmp.Or(live, held.json), nil
		case err == nil || errors.Is(err, watch.ErrSyncing):
			return held.json, nil
		case apierrors.IsForbidden(err) || apierrors.IsNotFound(err):
			return "", s.unlessOptional(s.err())
		}
	}
	return s.readLive(ctx, b, namespace, name, uid)
}

func (s *resourceCache) readLive(ctx context.Context, b *binding, namespace, name, uid string) (string, error) {
	key := strings.Join([]string{fmt.Sprintf("%p", s), namespace, name, uid}, "/")
	if _, missing := s.missing.Get(key); missing {
		return "", nil
	}
	return s.cluster.flights.Do(ctx, ownFlight(ctx, key), readTimeout, func(ctx context.Context) (string, error) {
		if err := s.reads.wait(ctx, 1); err != nil {
			return "", errors.New("too many objects are missing from the cache at once")
		}
		found, err := b.get(ctx, namespace, name)
		if apierrors.IsNotFound(err) || (err == nil && uid != "" && uid != string(found.GetUID())) {
			if s.view == owners {
				s.missing.Add(key, nil, missingFor)
			}
			return "", nil
		}
		if err != nil {
			return "", err
		}
		return b.shelf.keep(found).json, nil
	})
}
