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
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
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

// An API is the most that a [Feed] needs of a client.
type API struct {
	// List visits the objects of one page.
	List  func(context.Context, metav1.ListOptions, func(metav1.Object)) (metav1.ListMeta, error)
	Watch func(context.Context, metav1.ListOptions) (apiwatch.Interface, error)
}

func apiOf[L runtime.Object](client Client[L]) API {
	list := func(ctx context.Context, options metav1.ListOptions, visit func(metav1.Object)) (metav1.ListMeta, error) {
		page, err := client.List(ctx, options)
		if err != nil {
			return metav1.ListMeta{}, err
		}
		position, err := meta.ListAccessor(page)
		if err != nil {
			return metav1.ListMeta{}, err
		}
		err = meta.EachListItem(page, func(item runtime.Object) error {
			object, err := meta.Accessor(item)
			if err == nil {
				visit(object)
			}
			return err
		})
		return metav1.ListMeta{ResourceVersion: position.GetResourceVersion(), Continue: position.GetContinue()}, err
	}
	return API{List: list, Watch: client.Watch}
}

// A Store is where a [Feed] puts what it sees. One goroutine calls it.
type Store interface {
	Put(metav1.Object)
	Delete(cache.ObjectName)
	// Relist begins a list. Put is given each object. If the list ends well, finish is called, and
	// the Store should then hold no others.
	Relist() (put func(metav1.Object), finish func())
	// WantsRelist is asked between two watches.
	WantsRelist() bool
}

// Options say what to follow.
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

// A Watcher is a [Feed], a [Mirror] of any type, or a [Group].
type Watcher interface {
	Run(context.Context)
	Err() error
	Staleness() time.Duration
}

// A Feed follows some objects, and keeps none itself.
type Feed struct {
	Options
	api   API
	store Store // nil if only the fact of a change matters

	mu       sync.RWMutex
	synced   bool
	err      error
	brokenAt time.Time
}

// NewFeed returns a Feed that fills a Store.
func NewFeed(api API, options Options, store Store) *Feed {
	return &Feed{Options: options, api: api, store: store}
}

// Signal returns a watcher that keeps nothing, and only calls Changed.
func Signal[L runtime.Object](client Client[L], options Options) Watcher {
	return NewFeed(apiOf(client), options, nil)
}

// Run follows the objects until ctx ends.
func (f *Feed) Run(ctx context.Context) {
	log := logr.FromContextOrDiscard(ctx).WithValues("watch", f.What)
	ctx = logr.NewContext(ctx, log.V(1)) // the reflector's own remarks
	backoff := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 5, Cap: 2 * time.Second}
	source := &source{Feed: f, log: log}
	reflector := cache.NewReflectorWithOptions(source, nil, results{f}, cache.ReflectorOptions{Name: f.What, Backoff: new(backoff)})
	delay := backoff.DelayFunc()
	_ = delay.Until(ctx, true, true, func(ctx context.Context) (bool, error) { // ends only with ctx
		_ = reflector.ListAndWatchWithContext(ctx) // source has noted any failure
		return false, nil
	})
}

// Err says why the feed cannot be relied on: it has never synced, or the API
// server now refuses it. An outage after a sync is only [Feed.Staleness].
func (f *Feed) Err() error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	switch {
	case !f.synced && f.err == nil:
		return fmt.Errorf("%s: %w", f.What, ErrSyncing)
	case !f.synced, apierrors.IsForbidden(f.err), apierrors.IsNotFound(f.err):
		return fmt.Errorf("cannot watch %s: %w", f.What, f.err)
	default:
		return nil
	}
}

// Staleness is how long the watch has been broken.
func (f *Feed) Staleness() time.Duration {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.brokenAt.IsZero() {
		return 0
	}
	return time.Since(f.brokenAt)
}

func (f *Feed) changed() {
	if f.Changed != nil {
		f.Changed()
	}
}
