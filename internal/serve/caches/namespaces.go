package caches

import (
	"fmt"
	"maps"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/kube/resource"
)

// A Namespace is what is known of one.
type Namespace struct {
	Name, Version string
	Created       time.Time
	Terminating   bool
	// JSON is of that version or a later one. It is empty if it does not fit in the caches.
	JSON string
}

// NamespaceOf returns all of it but the JSON.
func NamespaceOf(n metav1.Object) Namespace {
	return Namespace{
		Name: n.GetName(), Version: n.GetResourceVersion(), Created: n.GetCreationTimestamp().Time,
		Terminating: n.GetDeletionTimestamp() != nil,
	}
}

func namespacesKey() cacheKey { return keyOf(resource.Namespaces, lookups) }

// OnNamespaces sets what to call when the answer of Namespaces may have changed. Call it before Prepare.
func (c *Cluster) OnNamespaces(changed func()) { c.namespacesChanged = changed }

// Namespaces returns them all, however full the caches are. Until a prepared policy needs them and they have loaded,
// the error is [watch.ErrSyncing].
func (c *Cluster) Namespaces() ([]Namespace, error) {
	s := (*c.caches.Load())[namespacesKey()]
	if s == nil {
		return nil, fmt.Errorf("namespaces: %w", watch.ErrSyncing)
	}
	b := s.bound.Load()
	if b == nil {
		return nil, s.err()
	}
	if err := b.feed.Err(); err != nil {
		return nil, err
	}
	return b.roll.all(), nil
}

// A roll is the shelf of namespaces, and remembers those that the shelf has no room for. It is a watch.Store.
type roll struct {
	*shelf
	mu    sync.Mutex
	known map[string]Namespace
}

func (r *roll) all() []Namespace {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := make([]Namespace, 0, len(r.known))
	for name, n := range r.known {
		held, _ := r.get("", name)
		n.JSON = held.json
		all = append(all, n)
	}
	return all
}

func (r *roll) Put(object metav1.Object) {
	r.shelf.Put(object)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.known[object.GetName()] = NamespaceOf(object)
}

func (r *roll) Delete(name cache.ObjectName) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.known, name.Name)
	r.shelf.Delete(name)
}

func (r *roll) Relist() (put func(metav1.Object), finish func()) {
	_, finishShelf := r.shelf.Relist()
	listed := map[string]bool{}
	put = func(object metav1.Object) {
		listed[object.GetName()] = true
		r.Put(object)
	}
	return put, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		maps.DeleteFunc(r.known, func(name string, _ Namespace) bool { return !listed[name] })
		finishShelf()
	}
}
