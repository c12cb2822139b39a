package health

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/testr"
)

// A caller is the near end of a pipe, which the server takes to come from an address.
type caller struct {
	net.Conn
	answers *bufio.Reader
}

type addressed struct {
	net.Conn
	from byte
}

func (a addressed) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IP{192, 0, 2, a.from}} }

func (l pipeListener) dial(t *testing.T, from byte) caller {
	near, far := net.Pipe()
	t.Cleanup(func() { _ = near.Close() })
	l.conns <- addressed{far, from}
	synctest.Wait()
	return caller{near, bufio.NewReader(near)}
}

func (c caller) send(path string) {
	_, _ = io.WriteString(c, "GET "+path+" HTTP/1.1\r\nHost: a\r\n\r\n")
}

func (c caller) expect(t *testing.T, status int) {
	t.Helper()
	response, err := http.ReadResponse(c.answers, nil)
	if err != nil {
		t.Fatal(err)
	}
	if _ = response.Body.Close(); response.StatusCode != status {
		t.Fatalf("got %s, want %d", response.Status, status)
	}
	synctest.Wait()
}

func TestAFloodOfConnectionsCostsOnlyTheOneWhoOpensThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit, apiServer, stranger = 16, 1, 2
		listener, release := newPipeListener(t), make(chan struct{})
		ctx, stop := context.WithCancel(t.Context())
		go func() {
			_ = NewServer(Options{Logger: testr.New(t)}).serve(ctx, listener, limit, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/slow" {
					<-release
				}
			}))
		}()
		oldest, busy := listener.dial(t, apiServer), listener.dial(t, stranger)
		busy.send("/slow")
		var flood []caller
		for range 100 {
			flood = append(flood, listener.dial(t, stranger))
		}
		open := 0
		for _, c := range flood {
			if _, err := c.Write(nil); err == nil {
				open++
			}
		}
		if open > limit+limit/8 {
			t.Errorf("%d connections are open", open)
		}
		// The last to be dismissed may be sending just now.
		dismissed := flood[len(flood)-limit+1]
		dismissed.send("/")
		dismissed.expect(t, http.StatusTooManyRequests)

		for _, c := range []caller{oldest, listener.dial(t, apiServer)} {
			c.send("/")
			c.expect(t, http.StatusOK)
		}
		close(release)
		busy.expect(t, http.StatusOK)
		stop()
		oldest.expect(t, http.StatusTooManyRequests)
	})
}

func TestABodyThatIsHeldBackKeepsNoConnectionBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, listener := NewServer(Options{Logger: testr.New(t)}), newPipeListener(t)
		go func() { _ = s.serve(t.Context(), listener, 16, http.HandlerFunc(s.serveWebhook)) }()
		stranger, start := listener.dial(t, 1), time.Now()
		_, _ = io.WriteString(stranger, "POST /nothing HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n")
		if _, err := io.ReadAll(stranger); err != nil || time.Since(start) > time.Second {
			t.Errorf("the connection ended after %s, with %v", time.Since(start), err)
		}
	})
}
