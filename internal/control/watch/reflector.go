package watch

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"graft.sh/graft/internal/control/loop"
)

// A source is the reflector's client. It sees each failure, where the reflector
// would retry some in silence.
type source[V any] struct {
	*Mirror[V]
	log    logr.Logger
	report loop.Reporter
	// justListed is set from a list until the watch that follows it.
	justListed bool
}

// watchLength bounds how long a fault that leaves a watch open and silent can go unnoticed.
const watchLength = 40 * time.Second

// A listed is an object that was reduced as soon as its page arrived.
type listed[V any] struct {
	runtime.Object // nil: the reflector passes items along without looking
	name           cache.ObjectName
	value          V
}

func (s *source[V]) filter(options metav1.ListOptions) metav1.ListOptions {
	options.LabelSelector = s.Labels
	if s.Name != "" {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", s.Name).String()
	}
	return options
}

func (s *source[V]) ListWithContext(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	all := &metainternal.List{}
	s.justListed = true
	for options := s.filter(metav1.ListOptions{Limit: 500}); ; {
		page, err := s.list(ctx, options)
		if err != nil {
			s.note(ctx, err)
			return nil, err
		}
		list, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		err = meta.EachListItem(page, func(item runtime.Object) error {
			object, err := meta.Accessor(item)
			if err == nil {
				all.Items = append(all.Items, &listed[V]{name: cache.MetaObjectToName(object), value: s.keep(object)})
			}
			return err
		})
		all.ResourceVersion, options.Continue = list.GetResourceVersion(), list.GetContinue()
		if err != nil || options.Continue == "" {
			return all, err
		}
	}
}

func (s *source[V]) WatchWithContext(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
	if !s.justListed {
		if err := s.checkResumable(ctx, options.ResourceVersion); err != nil {
			return nil, err
		}
	}
	s.justListed = false
	options.TimeoutSeconds = new(int64(watchLength.Seconds()))
	events, err := s.watch(ctx, s.filter(options))
	// For a timeout or a cut connection, client-go gives an empty watch and no error.
	if reflect.TypeOf(events) == reflect.TypeOf(apiwatch.NewEmptyWatch()) {
		events, err = nil, errors.New("the API server does not answer")
	}
	s.note(ctx, err)
	return events, err
}

// errListAgain makes the reflector start over with a list.
var errListAgain = errors.New("the watch cannot be resumed")

// checkResumable makes sure that a watch from a resourceVersion would miss nothing.
//
// After etcd is restored from a backup, the version may lie in the future. The API server accepts
// such a watch, and sends nothing until it gets there. After an outage there is no telling, since
// a restored etcd may have passed the version again.
func (s *source[V]) checkResumable(ctx context.Context, version string) error {
	if s.err != nil {
		return errListAgain
	}
	ctx, cancel := context.WithTimeout(ctx, watchLength/4)
	defer cancel()
	page, err := s.list(ctx, s.filter(metav1.ListOptions{Limit: 1}))
	if err != nil {
		s.note(ctx, err)
		return errListAgain
	}
	list, err := meta.ListAccessor(page)
	if err != nil {
		return err
	}
	// The versions of an aggregated API need not be numbers.
	if order, err := resourceversion.CompareResourceVersion(list.GetResourceVersion(), version); err == nil && order < 0 {
		s.log.Info("The API server has gone back in time, as after a restore of etcd; reading everything again")
		return errListAgain
	}
	return nil
}

func (s *source[V]) note(ctx context.Context, err error) {
	s.report.Report(logr.NewContext(ctx, s.log), err)
	// Only the reflector's goroutine writes err, so it may read without the lock.
	if (err == nil) == (s.err == nil) && apierrors.ReasonForError(err) == apierrors.ReasonForError(s.err) {
		return
	}
	s.update(func() {
		s.err = err
		if err == nil {
			s.brokenAt = time.Time{}
		} else if s.brokenAt.IsZero() {
			s.brokenAt = time.Now()
		}
	})
}

func (s *source[V]) List(options metav1.ListOptions) (runtime.Object, error) {
	return s.ListWithContext(context.Background(), options)
}

func (s *source[V]) Watch(options metav1.ListOptions) (apiwatch.Interface, error) {
	return s.WatchWithContext(context.Background(), options)
}

// IsWatchListSemanticsUnSupported makes the reflector call List, where objects
// are reduced page by page. A streamed list would hold them all whole.
func (*source[V]) IsWatchListSemanticsUnSupported() bool { return true }

// A store takes the reflector's results.
type store[V any] struct{ *Mirror[V] }

func (s store[V]) Add(item any) error { return s.Update(item) }

func (s store[V]) Update(item any) error {
	object, err := meta.Accessor(item)
	if err == nil {
		value := s.keep(object)
		s.update(func() { s.values[cache.MetaObjectToName(object)] = value })
	}
	return err
}

func (s store[V]) Delete(item any) error {
	name, err := cache.ObjectToName(item)
	s.update(func() { delete(s.values, name) })
	return err
}

func (s store[V]) Replace(items []any, _ string) error {
	values := make(map[cache.ObjectName]V, len(items))
	for _, item := range items {
		if item, ok := item.(*listed[V]); ok {
			values[item.name] = item.value
		}
	}
	s.update(func() { s.values = values })
	return nil
}

func (store[V]) Resync() error { return nil }
