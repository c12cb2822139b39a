package caches

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/util/cache"

	"graft.sh/graft/internal/engine/policy"
)

// DryRunHeader is "true" on a call made for a dry run.
const DryRunHeader = "Graft-Dry-Run"

const (
	maxAnswer = 256 << 10
	// The cache is shared by all endpoints, and holds at most 4 MiB: many short answers, and fewer long ones.
	maxShort, shortAnswer = 2048, 768
	maxLong, longAnswer   = 256, 8 << 10
	// maxWaiting bounds the bytes of the reviews that one slow endpoint can hold up,
	// to half of what the server has for everyday ones. It counts them as the
	// server does, but lets a few of any size through.
	maxWaiting, reviewOverhead, maxCharge = 8 << 20, 16 << 10, 1 << 20
	maxConnections                        = 64
)

// ErrNoAnswer means that a call's timeout passed.
var ErrNoAnswer = errors.New("no answer")

// A Caller makes the HTTPS calls that policies define, and caches their answers.
type Caller struct {
	token   func(ctx context.Context, secret string) (string, error)
	short   *cache.LRUExpireCache
	long    *cache.LRUExpireCache
	flights flightGroup

	mu        sync.Mutex
	endpoints map[policy.Call]*endpoint
}

type endpoint struct {
	client  *http.Client
	waiting *semaphore.Weighted
}

// NewCaller returns a Caller that gets the token in a Secret from token.
func NewCaller(token func(ctx context.Context, secret string) (string, error)) *Caller {
	return &Caller{
		token: token, endpoints: map[policy.Call]*endpoint{},
		short: cache.NewLRUExpireCache(maxShort), long: cache.NewLRUExpireCache(maxLong),
	}
}

// Keep forgets every endpoint but those in use.
func (c *Caller) Keep(inUse map[policy.Call]bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for call, e := range c.endpoints {
		if !inUse[call] {
			e.client.CloseIdleConnections()
			delete(c.endpoints, call)
		}
	}
}

// Call POSTs a question and returns the answer, which is JSON.
func (c *Caller) Call(ctx context.Context, call *policy.Call, q policy.Question) (string, error) {
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v %t %s", *call, q.DryRun, q.Body))
	for _, answers := range []*cache.LRUExpireCache{c.short, c.long} {
		if cached, ok := answers.Get(sum); ok {
			answer, _ := cached.(string)
			return answer, nil
		}
	}
	e, charge := c.endpoint(call), int64(min(q.ReviewSize+reviewOverhead, maxCharge))
	if !e.waiting.TryAcquire(charge) {
		return "", errors.New("too many requests are already waiting for the endpoint")
	}
	defer e.waiting.Release(charge)
	return c.flights.Do(ctx, string(sum[:]), call.Timeout, func(ctx context.Context) (string, error) {
		answer, err := c.post(ctx, e.client, call, q)
		// Hanging up can cause other errors, such as an empty answer from a server that gave up.
		if err != nil && ctx.Err() != nil {
			return "", fmt.Errorf("%w within %s", ErrNoAnswer, call.Timeout)
		}
		switch {
		case err != nil || call.CacheFor == 0:
		case len(answer) <= shortAnswer:
			c.short.Add(sum, answer, call.CacheFor)
		case len(answer) <= longAnswer:
			c.long.Add(sum, answer, call.CacheFor)
		}
		return answer, err
	})
}

func (c *Caller) endpoint(call *policy.Call) *endpoint {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, ok := c.endpoints[*call]; ok {
		return e
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if call.CABundle != "" {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM([]byte(call.CABundle))
	}
	e := &endpoint{waiting: semaphore.NewWeighted(maxWaiting), client: &http.Client{
		Transport: &http.Transport{
			TLSClientConfig: config, TLSHandshakeTimeout: call.Timeout, MaxResponseHeaderBytes: 32 << 10,
			MaxConnsPerHost: maxConnections, MaxIdleConnsPerHost: maxConnections / 4, IdleConnTimeout: time.Minute,
		},
		// A redirect would send the request, and its token, where the policy did not say.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	c.endpoints[*call] = e
	return e
}

func (c *Caller) post(ctx context.Context, client *http.Client, call *policy.Call, q policy.Question) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, call.URL, bytes.NewReader(q.Body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json")
	// This is not sent. It lets net/http try again if a kept-alive connection was closed.
	request.Header["Idempotency-Key"] = nil
	if q.DryRun {
		request.Header.Set(DryRunHeader, "true")
	}
	if call.TokenSecret != "" {
		token, err := c.token(ctx, call.TokenSecret)
		if err != nil {
			return "", err
		}
		request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(token))
	}
	response, err := client.Do(request)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return "", wrapped.Err // the requester reads this, and the URL may hold a key
	} else if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer+1))
	switch {
	case response.StatusCode/100 != 2:
		return "", fmt.Errorf("the endpoint answered with status %d", response.StatusCode)
	case err != nil:
		return "", fmt.Errorf("reading the answer: %w", err)
	case len(answer) > maxAnswer:
		return "", fmt.Errorf("the answer is larger than %d KiB", maxAnswer>>10)
	case !json.Valid(answer):
		return "", errors.New("the answer is not JSON")
	}
	return string(answer), nil
}
