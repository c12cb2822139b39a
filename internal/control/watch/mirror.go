// Package watch keeps copies of API objects in memory.
//
// It differs from a shared informer in what a webhook needs: it resumes within
// seconds of an outage, says why it has not synced and how stale it is, and
// keeps only the part of each object that is asked for, even while listing.
package watch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// ErrSyncing means that the first list has neither finished nor failed.
var ErrSyncing = errors.New("still loading")

// A Client lists and watches one resource, as every client-go client does.
type Client[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (apiwatch.Interface, error)
}

// Options say what to mirror.
type Options struct {
	// What names the objects in errors and logs.
	What string
	// Name limits the watch to one object, which lets RBAC limit it too.
	Name string
	// Labels is a label selector.
	Labels string
	// Changed, if set, is called after each change, and when Err changes.
	Changed func()
}

// A Watcher is a Mirror of any type.
type Watcher interface {
	Run(context.Context)
	Err() error
	Staleness() time.Duration
}

// A Mirror holds a V for each object.
type Mirror[V any] struct {
	Options
	list  func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch func(context.Context, metav1.ListOptions) (apiwatch.Interface, error)
	keep  func(metav1.Object) V

	mu       sync.RWMutex
	values   map[cache.ObjectName]V // nil until the first list
	err      error
	brokenAt time.Time
}

// New returns a Mirror that holds what keep makes of each object.
func New[T metav1.Object, V any, L runtime.Object](client Client[L], options Options, keep func(T) V) *Mirror[V] {
	return &Mirror[V]{
		Options: options,
		list:    func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return client.List(ctx, o) },
		watch:   client.Watch,
		keep:    func(object metav1.Object) V { return keep(object.(T)) }, //nolint:forcetypeassert // the client lists only T
	}
}

// Signal returns a watcher that keeps nothing, and only calls Changed.
func Signal[L runtime.Object](client Client[L], options Options) Watcher {
	return New(client, options, func(metav1.Object) struct{} { return struct{}{} })
}

// Run follows the objects until ctx ends.
func (m *Mirror[V]) Run(ctx context.Context) {
	log := logr.FromContextOrDiscard(ctx).WithValues("watch", m.What)
	ctx = logr.NewContext(ctx, log.V(1)) // the reflector's own remarks
	backoff := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 5, Cap: 2 * time.Second}
	source := &source[V]{Mirror: m, log: log}
	reflector := cache.NewReflectorWithOptions(source, nil, store[V]{m}, cache.ReflectorOptions{Name: m.What, Backoff: new(backoff)})
	delay := backoff.DelayFunc()
	_ = delay.Until(ctx, true, true, func(ctx context.Context) (bool, error) { // ends only with ctx
		_ = reflector.ListAndWatchWithContext(ctx) // source has noted any failure
		return false, nil
	})
}

// Get returns an object's value.
func (m *Mirror[V]) Get(namespace, name string) (V, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	value, ok := m.values[cache.NewObjectName(namespace, name)]
	return value, ok
}

// Values returns every value, in no order.
func (m *Mirror[V]) Values() []V {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Values(m.values))
}

// Err says why the mirror cannot be relied on: it has never synced, or the API
// server now refuses it. An outage after a sync is only [Mirror.Staleness].
func (m *Mirror[V]) Err() error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	switch {
	case m.values == nil && m.err == nil:
		return fmt.Errorf("%s: %w", m.What, ErrSyncing)
	case m.values == nil, apierrors.IsForbidden(m.err), apierrors.IsNotFound(m.err):
		return fmt.Errorf("cannot watch %s: %w", m.What, m.err)
	default:
		return nil
	}
}

// Staleness is how long the watch has been broken.
func (m *Mirror[V]) Staleness() time.Duration {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.brokenAt.IsZero() {
		return 0
	}
	return time.Since(m.brokenAt)
}

// update changes the mirror under its lock, and then tells the owner.
func (m *Mirror[V]) update(change func()) {
	m.mu.Lock()
	change()
	m.mu.Unlock()
	if m.Changed != nil {
		m.Changed()
	}
}
