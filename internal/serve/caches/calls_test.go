package caches

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"graft.sh/graft/internal/engine/policy"
)

func endpointOf(t *testing.T, handler http.HandlerFunc) (*policy.Call, *httptest.Server) {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return &policy.Call{Name: "c", URL: server.URL + "/?key=hush", CABundle: string(ca), TokenSecret: "s", Timeout: time.Minute}, server
}

var question = policy.Question{Body: []byte("{}"), ReviewSize: 16 << 10}

func newCaller() *Caller {
	return NewCaller(func(_ context.Context, secret string) (string, error) { return "token-of-" + secret + "\n", nil })
}

func TestACallCarriesItsTokenAndMarksDryRuns(t *testing.T) {
	var calls atomic.Int64
	call, _ := endpointOf(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprintf(w, `[%d,%q,%q,%s]`, calls.Add(1), r.Header.Get("Authorization"), r.Header.Get(DryRunHeader), body)
	})
	call.CacheFor = time.Hour
	caller := newCaller()
	for _, step := range []struct {
		body   string
		dryRun bool
		want   string
	}{
		{"1", false, `[1,"Bearer token-of-s","",1]`},
		{"1", false, `[1,"Bearer token-of-s","",1]`}, // from the cache
		{"1", true, `[2,"Bearer token-of-s","true",1]`},
		{"2", false, `[3,"Bearer token-of-s","",2]`},
	} {
		if got, err := caller.Call(t.Context(), call, policy.Question{Body: []byte(step.body), DryRun: step.dryRun}); got != step.want {
			t.Errorf("got %s, %v; want %s", got, err, step.want)
		}
	}
}

func TestEveryFailureIsAnErrorAndIsNotCached(t *testing.T) {
	answer := func(status int, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
			_, _ = io.WriteString(w, body)
		}
	}
	hang := func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}
	for want, c := range map[string]struct {
		handler http.HandlerFunc
		spoil   func(*policy.Call, *httptest.Server)
	}{
		"status 500":            {handler: answer(500, "{}")},
		"status 307":            {handler: answer(307, "{}")},
		"not JSON":              {handler: answer(200, "<html>")},
		"larger than 256 KiB":   {handler: answer(200, `"`+strings.Repeat("x", maxAnswer)+`"`)},
		"no answer within 50ms": {hang, func(c *policy.Call, _ *httptest.Server) { c.Timeout = 50 * time.Millisecond }},
		"connection refused":    {hang, func(_ *policy.Call, s *httptest.Server) { s.Close() }},
		"unknown authority":     {hang, func(c *policy.Call, _ *httptest.Server) { c.CABundle = "" }},
	} {
		call, server := endpointOf(t, c.handler)
		if call.CacheFor = time.Hour; c.spoil != nil {
			c.spoil(call, server)
		}
		caller := newCaller()
		_, err := caller.Call(t.Context(), call, question)
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "hush") || len(caller.short.Keys()) > 0 {
			t.Errorf("got %q, want %q with no URL and nothing cached", got, want)
		}
	}
}

// awaited is a context that tells when its holder begins to wait.
type awaited struct {
	context.Context //nolint:containedctx // it is one
	tell            func()
}

func (a awaited) Done() <-chan struct{} {
	a.tell()
	return a.Context.Done()
}

func TestASlowEndpointGetsOneFlightAndHoldsUpOnlySoMany(t *testing.T) {
	var arrived atomic.Int64
	release := make(chan struct{})
	slow, _ := endpointOf(t, func(w http.ResponseWriter, _ *http.Request) {
		arrived.Add(1)
		<-release
		_, _ = io.WriteString(w, "true")
	})
	quick, _ := endpointOf(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "true") })
	const places = 256 // for reviews of that size
	caller, results := newCaller(), make(chan error, places+1)

	// A caller that gives up leaves its flight to the others.
	expired, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := caller.Call(expired, slow, question); !strings.Contains(fmt.Sprint(err), "within the request's time") {
		t.Errorf("past its deadline a call gave %v", err)
	}
	var callers, joined sync.WaitGroup
	joined.Add(places)
	for range places + 1 {
		callers.Go(func() {
			_, err := caller.Call(awaited{t.Context(), sync.OnceFunc(joined.Done)}, slow, question)
			results <- err
		})
	}
	if err := <-results; !strings.Contains(fmt.Sprint(err), "already waiting") {
		t.Errorf("the one too many got %v", err)
	}
	if _, err := caller.Call(t.Context(), quick, question); err != nil {
		t.Errorf("another endpoint got %v", err)
	}
	joined.Wait()
	close(release)
	callers.Wait()
	for range places {
		if err := <-results; err != nil {
			t.Error(err)
		}
	}
	if arrived.Load() != 1 {
		t.Errorf("the endpoint was called %d times", arrived.Load())
	}
}
