package caches

import (
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apiserver/pkg/endpoints/request"
)

func TestOneNamespacesLiveReadsDoNotHoldUpAnothers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newReadPace()
		for range 1000 {
			go func() { _ = p.wait(request.WithNamespace(t.Context(), "flood"), 1) }()
		}
		synctest.Wait()
		start := time.Now()
		if err := p.wait(request.WithNamespace(t.Context(), "other"), 1); err != nil || time.Since(start) > 20*time.Millisecond {
			t.Errorf("it waited for %s, and got %v", time.Since(start), err)
		}
		time.Sleep(time.Minute)
		if synctest.Wait(); len(p.queues) > 0 {
			t.Errorf("%d queues are left", len(p.queues))
		}
	})
}
