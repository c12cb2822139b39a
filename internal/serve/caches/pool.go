package caches

import (
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// A pool is the memory that all caches share. When it is full, the largest cache gives up its larger
// objects, so that one resource cannot crowd out the others. Nothing is lost but time: what
// a cache lacks is read from the API server.
type pool struct {
	limit int
	// overflowed is called when a cache first has to leave something out.
	overflowed func()

	mu      sync.RWMutex // guards the shelves too
	used    int
	shelves map[*shelf]bool
}

// A shelf is one cache's part of the pool. It is a watch.Store.
type shelf struct {
	pool *pool
	keep func(metav1.Object) cached

	objects map[cache.ObjectName]shelved // nil once closed
	used    int
	// list counts the lists that have begun, and partialSince is the latest of them during or after
	// which an object was left out. It is zero if the shelf has them all.
	list, partialSince int
	// leftOut counts the bytes that were dropped since the latest list began.
	leftOut int
}

// cached is what is kept of an object.
type cached struct{ uid, json string }

type shelved struct {
	cached
	list int
}

// size includes the map's own room for an entry, and the allocator's rounding.
func (c cached) size(name cache.ObjectName) int {
	return 160 + (len(name.Namespace)+len(name.Name)+len(c.uid)+len(c.json))*9/8
}

func (p *pool) newShelf(keep func(metav1.Object) cached) *shelf {
	s := &shelf{pool: p, keep: keep, objects: map[cache.ObjectName]shelved{}}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shelves[s] = true
	return s
}

func (p *pool) inUse() int {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.used
}

// makeRoom reports whether a shelf that was whole has become partial.
func (p *pool) makeRoom() (overflowed bool) {
	for p.used > p.limit {
		var largest *shelf
		for s := range p.shelves {
			if largest == nil || s.used > largest.used {
				largest = s
			}
		}
		overflowed = overflowed || largest.partialSince == 0
		largest.partialSince = max(largest.list, 1)
		average := largest.used / len(largest.objects)
		for name, object := range largest.objects {
			if object.size(name) >= average {
				largest.leftOut += object.size(name)
				largest.remove(name)
				break
			}
		}
	}
	return overflowed
}

func (s *shelf) get(namespace, name string) (cached, bool) {
	s.pool.mu.RLock()
	defer s.pool.mu.RUnlock()
	object, ok := s.objects[cache.NewObjectName(namespace, name)]
	return object.cached, ok
}

// objectsIn returns the objects of a namespace or, given "", all. It reports false if the shelf may lack some.
func (s *shelf) objectsIn(namespace string) (objects []string, whole bool) {
	s.pool.mu.RLock()
	defer s.pool.mu.RUnlock()
	if s.partialSince > 0 || s.objects == nil {
		return nil, false
	}
	for name, object := range s.objects {
		if namespace == "" || name.Namespace == namespace {
			objects = append(objects, object.json)
		}
	}
	return objects, true
}

func (s *shelf) isPartial() bool {
	s.pool.mu.RLock()
	defer s.pool.mu.RUnlock()
	return s.partialSince > 0
}

func (s *shelf) Put(object metav1.Object) {
	if s.put(cache.MetaObjectToName(object), s.keep(object)) {
		s.pool.overflowed()
	}
}

func (s *shelf) put(name cache.ObjectName, object cached) (overflowed bool) {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	if s.objects == nil {
		return false
	}
	s.remove(name)
	s.objects[name] = shelved{object, s.list}
	s.grow(object.size(name))
	return s.pool.makeRoom()
}

func (s *shelf) Delete(name cache.ObjectName) {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	s.remove(name)
}

// Relist replaces the objects in place, so that a second list takes no second share of memory.
func (s *shelf) Relist() (put func(metav1.Object), finish func()) {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	s.list++
	s.leftOut = 0
	return s.Put, func() {
		s.pool.mu.Lock()
		defer s.pool.mu.Unlock()
		for name, object := range s.objects {
			if object.list != s.list {
				s.remove(name)
			}
		}
		if s.partialSince < s.list {
			s.partialSince = 0
		}
	}
}

// WantsRelist reports whether what was left out may fit by now.
func (s *shelf) WantsRelist() bool {
	s.pool.mu.RLock()
	defer s.pool.mu.RUnlock()
	return s.partialSince > 0 && s.pool.limit-s.pool.used >= min(s.leftOut, s.pool.limit/2)
}

func (s *shelf) close() {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	s.grow(-s.used)
	s.objects = nil
	delete(s.pool.shelves, s)
}

func (s *shelf) remove(name cache.ObjectName) {
	if object, ok := s.objects[name]; ok {
		s.grow(-object.size(name))
		delete(s.objects, name)
	}
}

func (s *shelf) grow(bytes int) {
	s.used += bytes
	s.pool.used += bytes
}
