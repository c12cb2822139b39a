package health

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/go-logr/logr/testr"
)

// The drain and readiness are tested in test/integration, against a real API server.

// A pipeListener needs no network, so that a test's clock can jump.
type pipeListener struct {
	net.Listener
	conns chan net.Conn
	close func()
}

func newPipeListener(t *testing.T) pipeListener {
	t.Cleanup(func() { time.Sleep(2 * shutdownTimeout) }) // the test's clock must run until the server has stopped
	conns := make(chan net.Conn, 1)
	return pipeListener{conns: conns, close: sync.OnceFunc(func() { close(conns) })}
}

func (l pipeListener) Close() error { l.close(); return nil }

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func TestASpareConnectionWorksForAsLongAsTheAPIServerKeepsIt(t *testing.T) {
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	roots := x509.NewCertPool()
	roots.AddCert(donor.Certificate())

	synctest.Test(t, func(t *testing.T) {
		s, listener := NewServer(Options{Logger: testr.New(t)}), newPipeListener(t)
		s.Register("/", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, err := io.ReadAll(r.Body); err != nil || r.TLS == nil || !r.TLS.HandshakeComplete {
				w.WriteHeader(http.StatusBadRequest)
			}
		}))
		go func() {
			_ = s.serve(t.Context(), newTLSListener(listener, donor.TLS, s.log), 1, http.HandlerFunc(s.serveWebhook))
		}()

		near, far := net.Pipe()
		defer func() { _ = near.Close() }()
		listener.conns <- far
		conn := tls.Client(near, &tls.Config{RootCAs: roots, ServerName: "example.com"})
		if err := conn.HandshakeContext(t.Context()); err != nil {
			t.Fatal(err)
		}
		for answers, i := bufio.NewReader(conn), 0; i < 2; i++ {
			time.Sleep(89 * time.Second)
			go func() {
				_, _ = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n")
				_, _ = io.WriteString(conn, "{}")
			}()
			response, err := http.ReadResponse(answers, nil)
			if err != nil {
				t.Fatal(err)
			}
			if _ = response.Body.Close(); response.StatusCode != http.StatusOK {
				t.Fatalf("request %d got %s", i, response.Status)
			}
		}
	})
}

func TestASilentCallerIsDroppedAndLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged strings.Builder
		s, listener := NewServer(Options{Logger: funcr.New(func(_, line string) { logged.WriteString(line) }, funcr.Options{})}), newPipeListener(t)
		go func() { _ = s.serve(t.Context(), newTLSListener(listener, s.tlsConfig(), s.log), 1, s.mux) }()
		near, far := net.Pipe()
		listener.conns <- far
		start := time.Now()
		_, _ = io.ReadAll(near)
		if synctest.Wait(); time.Since(start) != headerTimeout || !strings.Contains(logged.String(), "TLS handshake failed") {
			t.Errorf("it was dropped after %s, and the log has: %s", time.Since(start), &logged)
		}
	})
}

func TestAServerThatAManagerProbesStillDrains(t *testing.T) {
	const delay = 50 * time.Millisecond
	s := NewServer(Options{Addr: "127.0.0.1:0", ProbeAddr: "0", DrainDelay: delay, Logger: testr.New(t)})
	s.SetSource(&fixedSource{})
	stop, signal := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- s.Start(s.Drain(stop)) }()
	for s.StartedChecker()(nil) != nil {
		select {
		case err := <-ended:
			t.Fatal(err)
		case <-time.After(pollInterval):
		}
	}
	start := time.Now()
	signal()
	if err := <-ended; err != nil || time.Since(start) < delay {
		t.Errorf("it ended after %s, with %v", time.Since(start), err)
	}
}
