package health

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"
)

const (
	// quietPeriod without a request shows that nobody is sending any more.
	quietPeriod  = time.Second
	pollInterval = 20 * time.Millisecond
)

func (s *Server) serveWebhook(w http.ResponseWriter, r *http.Request) {
	active := s.active.Add(1)
	defer func() {
		s.finished.Add(1)
		s.active.Add(-1)
	}()
	// For a connection's first request, net/http counts from when it was accepted.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(requestTimeout)) // if it is closed, reading says so
	if s.draining.Load() || active > int64(s.options.MaxConnections)/2 {
		// Unlike closing the connection, this cannot race with the next request.
		w.Header().Set("Connection", "close")
	}
	body := &watchedBody{ReadCloser: r.Body}
	r.Body = body
	s.mux.ServeHTTP(w, r)
	if r.Body = body.ReadCloser; !body.wasRead && r.ContentLength != 0 {
		// net/http reads the body before it answers. Callers who hold it back must not keep every connection busy.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(unwantedBodyTimeout)) // as above
	}
}

const unwantedBodyTimeout = 100 * time.Millisecond

type watchedBody struct {
	io.ReadCloser
	wasRead bool
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.wasRead = true
	return b.ReadCloser.Read(p)
}

func (s *Server) checkShutdown() error {
	if s.draining.Load() {
		return errors.New("draining")
	}
	return nil
}

// Drain returns the context to start the manager with. When stop ends, the
// Server drains, and only after that does the returned context end.
func (s *Server) Drain(stop context.Context) context.Context {
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	context.AfterFunc(stop, func() {
		defer cancel()
		s.drain()
	})
	return ctx
}

func (s *Server) drain() {
	s.draining.Store(true)
	if s.options.EnvtestCertDir != "" || (!s.wasReady.Load() && s.finished.Load() == 0) {
		return // no Service has ever pointed here
	}
	s.log.Info("Draining")
	clock, quiet := s.options.Clock, min(quietPeriod, s.options.DrainDelay)
	start := clock.Now()
	lastBusy, answered := start, s.finished.Load()
	for clock.Since(start) < s.options.DrainTimeout {
		time.Sleep(pollInterval)
		if finished := s.finished.Load(); finished != answered || s.active.Load() > 0 {
			lastBusy, answered = clock.Now(), finished
		}
		if clock.Since(start) >= s.options.DrainDelay && clock.Since(lastBusy) >= quiet {
			return
		}
	}
	s.log.Info("Stopping although requests are still arriving", "drainTimeout", s.options.DrainTimeout.String())
}
