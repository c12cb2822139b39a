// Package failover lets a client move to another API server within seconds of losing its own.
//
// A lost machine sends no reset. By default client-go takes 45 s to notice that, and may then wait
// 30 s for a new connection that the Service has routed to the same machine.
package failover

import (
	"context"
	"net"
	"os"
	"time"

	"k8s.io/client-go/rest"
)

const (
	// stagger is how long an attempt to connect runs alone, and dialTimeout how long all of them may take.
	stagger     = 250 * time.Millisecond
	dialTimeout = 10 * time.Second
)

// Configure must be called before a client is made. It affects the whole process, since client-go
// takes the pace of its pings only from the environment. A value that is set there stays.
func Configure(config *rest.Config) error {
	for name, seconds := range map[string]string{"HTTP2_READ_IDLE_TIMEOUT_SECONDS": "3", "HTTP2_PING_TIMEOUT_SECONDS": "5"} {
		if os.Getenv(name) != "" {
			continue
		}
		if err := os.Setenv(name, seconds); err != nil {
			return err
		}
	}
	// The keep-alive probes are for a proxy that speaks only HTTP/1.1.
	dialer := &net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 4 * time.Second, Interval: time.Second, Count: 4}}
	config.Dial = persistently(dialer.DialContext)
	return nil
}

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// persistently starts further attempts while the first is unanswered, and takes the first to end.
// Each has another source port, so a Service or a load balancer chooses an API server anew.
func persistently(dial dialFunc) dialFunc {
	type attempt struct {
		conn net.Conn
		err  error
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		ended, taken := make(chan attempt), make(chan struct{})
		defer close(taken)
		for {
			go func() {
				conn, err := dial(ctx, network, address)
				select {
				case ended <- attempt{conn, err}:
				case <-taken:
					if err == nil {
						_ = conn.Close() // it was never used
					}
				}
			}()
			select {
			case first := <-ended:
				return first.conn, first.err
			case <-time.After(stagger):
			}
		}
	}
}
