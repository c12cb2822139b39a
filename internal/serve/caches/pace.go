package caches

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// A readPace spaces the live reads of one resource. The namespaces whose reviews wait for it take turns,
// so one that names owners which do not exist delays only itself.
type readPace struct {
	limiter *rate.Limiter

	mu     sync.Mutex
	queues map[string]*readQueue
}

type readQueue struct {
	front  *semaphore.Weighted
	length int
}

// The burst covers a rollout of many workloads at once.
func newReadPace() *readPace {
	return &readPace{limiter: rate.NewLimiter(100, 300), queues: map[string]*readQueue{}}
}

// wait takes the namespace of the review from ctx.
func (p *readPace) wait(ctx context.Context, reads int) error {
	namespace := request.NamespaceValue(ctx)
	front := p.resize(namespace, 1).front
	defer p.resize(namespace, -1)
	if err := front.Acquire(ctx, 1); err != nil {
		return err
	}
	defer front.Release(1)
	return p.limiter.WaitN(ctx, reads)
}

func (p *readPace) resize(namespace string, by int) *readQueue {
	p.mu.Lock()
	defer p.mu.Unlock()
	q := p.queues[namespace]
	if q == nil {
		q = &readQueue{front: semaphore.NewWeighted(1)}
		p.queues[namespace] = q
	}
	if q.length += by; q.length == 0 {
		delete(p.queues, namespace)
	}
	return q
}

// ownFlight keeps a namespace from joining a read that waits in another's queue.
func ownFlight(ctx context.Context, key string) string {
	return request.NamespaceValue(ctx) + " " + key
}
