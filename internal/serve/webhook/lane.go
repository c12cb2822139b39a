package webhook

import (
	"context"
	"slices"
	"sync"
)

// A lane is memory that reviews wait for. It goes first to the namespace that holds the least, and no namespace
// gets the last quarter for a second review. So one namespace's flood delays that namespace first.
type lane struct {
	size int

	mu      sync.Mutex
	used    int
	held    map[string]int
	waiting []*waiter
}

type waiter struct {
	namespace string
	bytes     int
	granted   chan struct{}
}

func newLane(size int) *lane { return &lane{size: size, held: map[string]int{}} }

func (l *lane) tryAcquire(namespace string, bytes int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	isFree := len(l.waiting) == 0 && l.isWithinShare(namespace, bytes) && l.used+bytes <= l.size
	if isFree {
		l.add(namespace, bytes)
	}
	return isFree
}

// acquire reports false if ctx ends first.
func (l *lane) acquire(ctx context.Context, namespace string, bytes int) bool {
	if l.tryAcquire(namespace, bytes) {
		return true
	}
	l.mu.Lock()
	w := &waiter{namespace, bytes, make(chan struct{})}
	l.waiting = append(l.waiting, w)
	l.grant()
	l.mu.Unlock()
	select {
	case <-w.granted:
		return true
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	at := slices.Index(l.waiting, w)
	if at >= 0 {
		l.waiting = slices.Delete(l.waiting, at, at+1)
		l.grant()
	}
	return at < 0
}

func (l *lane) release(namespace string, bytes int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(namespace, -bytes)
	// Its other reviews go to the back, so that it takes turns with those that hold as little.
	var others, own []*waiter
	for _, w := range l.waiting {
		if w.namespace == namespace {
			own = append(own, w)
		} else {
			others = append(others, w)
		}
	}
	l.waiting = slices.Concat(others, own)
	l.grant()
}

func (l *lane) isWithinShare(namespace string, bytes int) bool {
	return l.held[namespace] == 0 || l.held[namespace]+bytes <= l.size*3/4
}

func (l *lane) add(namespace string, bytes int) {
	l.used += bytes
	if l.held[namespace] += bytes; l.held[namespace] == 0 {
		delete(l.held, namespace)
	}
}

// grant lets none pass the one whose turn it is, or a large review might wait for ever.
func (l *lane) grant() {
	for {
		next := -1
		for i, w := range l.waiting {
			if l.isWithinShare(w.namespace, w.bytes) && (next < 0 || l.held[w.namespace] < l.held[l.waiting[next].namespace]) {
				next = i
			}
		}
		if next < 0 || l.used+l.waiting[next].bytes > l.size {
			return
		}
		w := l.waiting[next]
		l.waiting = slices.Delete(l.waiting, next, next+1)
		l.add(w.namespace, w.bytes)
		close(w.granted)
	}
}
