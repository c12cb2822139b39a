package rig

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
)

// An APIProxy is one replica's way to the API server, under Graft's service
// account. It counts requests, and can lag or go away.
type APIProxy struct {
	Kubeconfig string
	// Requests counts all but watches and the check before each is resumed. Writes counts
	// those that store something other than an Event.
	Requests, Writes atomic.Int64

	t       T
	port    int
	handler http.Handler
	server  *http.Server
	lag     atomic.Int64
	fail    atomic.Pointer[string]
	stall   atomic.Pointer[stall]
}

type stall struct {
	path  string
	until context.Context
}

func newAPIProxy(in *Install) *APIProxy {
	config := rest.AnonymousClientConfig(in.Config)
	config.BearerToken = in.token
	p := &APIProxy{t: in.T, port: FreePort()}
	proxy := httputil.NewSingleHostReverseProxy(Try(url.Parse(config.Host)).Must(in.T))
	proxy.Transport, proxy.FlushInterval, proxy.ErrorLog = Try(rest.TransportFor(config)).Must(in.T), -1, log.New(io.Discard, "", 0)
	proxy.ModifyResponse = func(response *http.Response) error {
		if response.Request.URL.Query().Has("watch") {
			response.Body = p.delayed(response.Body)
		}
		return nil
	}
	p.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if query := r.URL.Query(); !query.Has("watch") && query.Get("limit") != "1" {
			p.Requests.Add(1)
		}
		if r.Method != http.MethodGet && !strings.Contains(r.URL.Path, "/events") && !strings.HasSuffix(r.URL.Path, "reviews") {
			p.Writes.Add(1)
		}
		if part := p.fail.Load(); part != nil && strings.Contains(r.URL.Path, *part) {
			http.Error(w, "etcd is unwell", http.StatusInternalServerError)
			return
		}
		if stall := p.stall.Load(); stall != nil && r.URL.Path == stall.path {
			<-stall.until.Done()
		}
		proxy.ServeHTTP(w, r)
	})
	p.Kubeconfig = TempFile(in.T, "kubeconfig", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c,
  clusters: [{name: c, cluster: {server: "http://127.0.0.1:%d"}}], contexts: [{name: c, context: {cluster: c}}]}`, p.port))
	p.Restore()
	in.T.Cleanup(p.Cut)
	return p
}

// Lag delays every watch event from now on.
func (p *APIProxy) Lag(by time.Duration) { p.lag.Store(int64(by)) }

// Fail answers with an error every new request whose path holds part.
func (p *APIProxy) Fail(part string) { p.fail.Store(&part) }

// Stall holds every request for a path until it is released.
func (p *APIProxy) Stall(path string) (release func()) {
	until, release := context.WithCancel(p.t.Context())
	p.stall.Store(&stall{path, until})
	return release
}

// Cut closes every connection and refuses new ones, as a stopped API server does.
func (p *APIProxy) Cut() { _ = p.server.Close() }

// Restore undoes Cut.
func (p *APIProxy) Restore() {
	server, listener := &http.Server{Handler: p.handler, ReadHeaderTimeout: time.Minute}, Try(Listen(p.port)).Must(p.t)
	p.server = server
	go func() { _ = server.Serve(listener) }()
}

// delayed passes a stream on, each piece after the lag.
func (p *APIProxy) delayed(stream io.ReadCloser) io.ReadCloser {
	type piece struct {
		data []byte
		due  time.Time
	}
	pieces := make(chan piece, 1<<14)
	reader, writer := io.Pipe()
	go func() {
		defer close(pieces)
		for buffer := make([]byte, 32<<10); ; {
			n, err := stream.Read(buffer)
			pieces <- piece{append([]byte(nil), buffer[:n]...), time.Now().Add(time.Duration(p.lag.Load()))}
			if err != nil {
				return
			}
		}
	}()
	go func() {
		for next := range pieces {
			time.Sleep(time.Until(next.due))
			if _, err := writer.Write(next.data); err != nil {
				_ = stream.Close()
			}
		}
		_ = writer.Close()
	}()
	return reader
}
