package watch

import (
	"maps"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// A Mirror holds a V for each of some objects.
type Mirror[V any] struct {
	*Feed
	values *values[V]
}

// New returns a Mirror that holds what keep makes of each object.
func New[T metav1.Object, V any, L runtime.Object](client Client[L], options Options, keep func(T) V) *Mirror[V] {
	return NewMirror(apiOf(client), options, keep)
}

// NewMirror is like [New], for any [API] that gives objects of type T.
func NewMirror[T metav1.Object, V any](api API, options Options, keep func(T) V) *Mirror[V] {
	v := &values[V]{keep: func(object metav1.Object) V { return keep(object.(T)) }} //nolint:forcetypeassert // the client lists only T
	return &Mirror[V]{NewFeed(api, options, v), v}
}

// Get returns an object's value.
func (m *Mirror[V]) Get(namespace, name string) (V, bool) {
	m.values.mu.RLock()
	defer m.values.mu.RUnlock()
	value, ok := m.values.byName[cache.NewObjectName(namespace, name)]
	return value, ok
}

// Values returns every value, in no order.
func (m *Mirror[V]) Values() []V {
	m.values.mu.RLock()
	defer m.values.mu.RUnlock()
	return slices.Collect(maps.Values(m.values.byName))
}

// values is the Store of a Mirror.
type values[V any] struct {
	keep   func(metav1.Object) V
	mu     sync.RWMutex
	byName map[cache.ObjectName]V
}

func (v *values[V]) Put(object metav1.Object) {
	value := v.keep(object)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.byName[cache.MetaObjectToName(object)] = value
}

func (v *values[V]) Delete(name cache.ObjectName) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.byName, name)
}

func (v *values[V]) Relist() (put func(metav1.Object), finish func()) {
	listed := map[cache.ObjectName]V{}
	put = func(object metav1.Object) { listed[cache.MetaObjectToName(object)] = v.keep(object) }
	return put, func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.byName = listed
	}
}

func (*values[V]) WantsRelist() bool { return false }
