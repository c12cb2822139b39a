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
type source struct {
	*Feed
	log    logr.Logger
	report loop.Reporter
	// justListed is set from a list until the watch that follows it.
	justListed bool
}

// watchLength bounds how long a fault that leaves a watch open and silent can go unnoticed.
const watchLength = 40 * time.Second

// Filter limits a list or watch to the objects that the Options name.
func (o Options) Filter(options metav1.ListOptions) metav1.ListOptions {
	options.LabelSelector = o.Labels
	if o.Name != "" {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", o.Name).String()
	}
	return options
}

// ListWithContext hands the objects to the Store as they come, and gives the reflector an empty list.
func (s *source) ListWithContext(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	s.justListed = true
	list := s.listAll
	if s.store == nil {
		list = s.presentVersion
	}
	version, err := list(ctx)
	if err != nil {
		s.note(ctx, err)
		return nil, err
	}
	return &metainternal.List{ListMeta: metav1.ListMeta{ResourceVersion: version}}, nil
}

func (s *source) listAll(ctx context.Context) (version string, _ error) {
	put, finish := s.store.Relist()
	for options := s.Filter(metav1.ListOptions{Limit: 250}); ; {
		page, err := s.api.List(ctx, options, put)
		if err != nil {
			return "", err
		}
		if page.Continue == "" {
			finish()
			return page.ResourceVersion, nil
		}
		options.Continue = page.Continue
	}
}

func (s *source) presentVersion(ctx context.Context) (string, error) {
	page, err := s.api.List(ctx, s.Filter(metav1.ListOptions{Limit: 1}), func(metav1.Object) {})
	return page.ResourceVersion, err
}

func (s *source) WatchWithContext(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
	if !s.justListed {
		if err := s.checkResumable(ctx, options.ResourceVersion); err != nil {
			return nil, err
		}
	}
	s.justListed = false
	options.TimeoutSeconds = new(int64(watchLength.Seconds()))
	events, err := s.api.Watch(ctx, s.Filter(options))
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
func (s *source) checkResumable(ctx context.Context, version string) error {
	if s.err != nil || (s.store != nil && s.store.WantsRelist()) {
		return errListAgain
	}
	ctx, cancel := context.WithTimeout(ctx, watchLength/4)
	defer cancel()
	present, err := s.presentVersion(ctx)
	if err != nil {
		s.note(ctx, err)
		return errListAgain
	}
	// The versions of an aggregated API need not be numbers.
	if order, err := resourceversion.CompareResourceVersion(present, version); err == nil && order < 0 {
		s.log.Info("The API server has gone back in time, as after a restore of etcd; reading everything again")
		return errListAgain
	}
	return nil
}

func (s *source) note(ctx context.Context, err error) {
	s.report.Report(logr.NewContext(ctx, s.log), err)
	// Only the reflector's goroutine writes err, so it may read without the lock.
	if (err == nil) == (s.err == nil) && apierrors.ReasonForError(err) == apierrors.ReasonForError(s.err) {
		return
	}
	s.mu.Lock()
	s.err = err
	if err == nil {
		s.brokenAt = time.Time{}
	} else if s.brokenAt.IsZero() {
		s.brokenAt = time.Now()
	}
	s.mu.Unlock()
	s.changed()
}

func (s *source) List(options metav1.ListOptions) (runtime.Object, error) {
	return s.ListWithContext(context.Background(), options)
}

func (s *source) Watch(options metav1.ListOptions) (apiwatch.Interface, error) {
	return s.WatchWithContext(context.Background(), options)
}

// IsWatchListSemanticsUnSupported makes the reflector call List, where objects
// are reduced as they come. A streamed list would hold them all whole.
func (*source) IsWatchListSemanticsUnSupported() bool { return true }

// results takes the reflector's results.
type results struct{ *Feed }

func (r results) Add(item any) error { return r.Update(item) }

func (r results) Update(item any) error {
	object, err := meta.Accessor(item)
	if err == nil && r.store != nil {
		r.store.Put(object)
	}
	r.changed()
	return err
}

func (r results) Delete(item any) error {
	name, err := cache.ObjectToName(item)
	if err == nil && r.store != nil {
		r.store.Delete(name)
	}
	r.changed()
	return err
}

func (r results) Replace([]any, string) error {
	r.mu.Lock()
	r.synced = true
	r.mu.Unlock()
	r.changed()
	return nil
}

func (results) Resync() error { return nil }
