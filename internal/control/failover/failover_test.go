package failover

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAConnectionThatIsRoutedToALostMachineIsTriedAgain(t *testing.T) {
	for lost, want := range map[int64]time.Duration{0: 0, 3: 3 * stagger, 1000: dialTimeout} {
		synctest.Test(t, func(t *testing.T) {
			var attempts atomic.Int64
			dial := persistently(func(ctx context.Context, _, _ string) (net.Conn, error) {
				if attempts.Add(1) <= lost {
					<-ctx.Done()
					return nil, ctx.Err()
				}
				conn, _ := net.Pipe()
				return conn, nil
			})
			start := time.Now()
			if _, err := dial(t.Context(), "tcp", "api.example:443"); time.Since(start) != want || (err == nil) != (want < dialTimeout) {
				t.Errorf("with %d attempts lost it took %s, and gave %v", lost, time.Since(start), err)
			}
		})
	}
}
