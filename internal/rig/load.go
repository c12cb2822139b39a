package rig

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"graft.sh/graft/internal/control/webhookconfig"
)

// ErrUnmutated is an admission that passed without the change it should have had.
var ErrUnmutated = errors.New("admitted unmutated")

// A Load sends admissions until it is stopped, and counts them.
type Load struct {
	Sent, Failed, Unmutated atomic.Int64

	t       T
	stop    atomic.Bool
	workers sync.WaitGroup
	mu      sync.Mutex
	errors  []string
}

// StartLoad runs each sender in a loop, with a pause after each admission.
func StartLoad(t T, pause time.Duration, senders ...func(context.Context) error) *Load {
	l := &Load{t: t}
	for _, send := range senders {
		l.workers.Go(func() {
			for ; !l.stop.Load(); time.Sleep(pause) {
				ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
				l.count(send(ctx))
				cancel()
			}
		})
	}
	t.Cleanup(l.Stop)
	return l
}

func (l *Load) count(err error) {
	l.Sent.Add(1)
	switch {
	case err == nil:
	case errors.Is(err, ErrUnmutated):
		l.Unmutated.Add(1)
	default:
		l.Failed.Add(1)
		l.mu.Lock()
		defer l.mu.Unlock()
		if len(l.errors) < 5 {
			l.errors = append(l.errors, time.Now().Format("15:04:05.000 ")+err.Error())
		}
	}
}

// AwaitMore waits for more admissions to be sent.
func (l *Load) AwaitMore(count int64) {
	l.t.Helper()
	goal := l.Sent.Load() + count
	Await(l.t, "more admissions", func() error { return Expect(l.Sent.Load() >= goal, "%d of %d", l.Sent.Load(), goal) })
}

// Stop stops the load.
func (l *Load) Stop() {
	l.stop.Store(true)
	l.workers.Wait()
}

func (l *Load) String() string {
	return fmt.Sprintf("%d admissions sent, %d failed, %d unmutated", l.Sent.Load(), l.Failed.Load(), l.Unmutated.Load())
}

// ExpectNoFailure stops the load, and fails the test if an admission failed.
func (l *Load) ExpectNoFailure() {
	l.t.Helper()
	l.AwaitMore(20)
	l.Stop()
	l.t.Logf("%s", l)
	if l.Failed.Load() > 0 {
		l.t.Errorf("admissions failed:\n%s", strings.Join(l.errors, "\n"))
	}
}

// ExpectPerfect is ExpectNoFailure, and also fails if one went unmutated.
func (l *Load) ExpectPerfect() {
	l.t.Helper()
	l.ExpectNoFailure()
	if l.Unmutated.Load() > 0 {
		l.t.Errorf("admissions went unmutated")
	}
}

const loadPause = 100 * time.Millisecond

// APILoad creates Pods through the API server, which keeps its connections alive.
func (in *Install) APILoad() *Load {
	admit := in.Clock.Pace(in.AdmitLabelled)
	return StartLoad(in.T, loadPause, admit, admit)
}

// Load adds to APILoad a second kind of API server, which sees the entries a
// second late and makes a fresh connection every time. Each hides faults that
// the other shows.
func (in *Install) Load() *Load {
	lagging := &laggingServer{in: in, lag: time.Second}
	admit := in.Clock.Pace(in.AdmitLabelled)
	return StartLoad(in.T, loadPause, admit, admit, in.Clock.Pace(lagging.send))
}

// AdmitLabelled sends one Pod of a load.
func (in *Install) AdmitLabelled(ctx context.Context) error {
	return in.Admit(ctx, in.Workloads, "grafted")
}

type laggingServer struct {
	in      *Install
	lag     time.Duration
	history []sighting
}

type sighting struct {
	at    time.Time
	entry webhookconfig.Entry
}

func (s *laggingServer) send(ctx context.Context) error {
	configs, err := webhookconfig.Read(ctx, s.in.Cluster, webhookconfig.Pair(s.in.Configurations)[:1])
	if err != nil || len(configs) == 0 || len(configs[0].Entries) == 0 {
		return errors.Join(err, ErrUnmutated)
	}
	s.history = append(s.history, sighting{s.in.Clock.Now(), configs[0].Entries[0]})
	for len(s.history) > 1 && s.in.Clock.Since(s.history[0].at) > s.lag {
		s.history = s.history[1:]
	}
	entry := s.history[0].entry
	client := newClientAt(webhookconfig.Host(entry), entry.ClientConfig.CABundle, s.in.Clock.Now)
	defer client.CloseIdleConnections()
	url := fmt.Sprintf("https://127.0.0.1:%d%s", s.in.Balancer.Port, webhookconfig.Address(entry).Path)
	answer, err := Post(ctx, client, url, Review(s.in.Workloads, `{"kind":"Pod","metadata":{},"spec":{}}`))
	if err == nil && !strings.Contains(answer, `"patch":`) {
		return ErrUnmutated
	}
	return err
}

// NewClient returns a client that verifies a webhook as the API server does.
func NewClient(name string, bundle []byte) *http.Client { return newClientAt(name, bundle, time.Now) }

func newClientAt(name string, bundle []byte, now func() time.Time) *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(bundle)
	return &http.Client{Transport: &http.Transport{
		TLSClientConfig: &tls.Config{ServerName: name, RootCAs: roots, Time: now, MinVersion: tls.VersionTLS12}, MaxIdleConnsPerHost: 32,
	}}
}

// Review returns the AdmissionReview for the creation of a Pod.
func Review(namespace, pod string) string {
	return `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"1","operation":"CREATE",` +
		`"resource":{"group":"","version":"v1","resource":"pods"},"namespace":"` + namespace + `","object":` + pod + `}}`
}

// Post sends a review. Any status but 200 is an error.
func Post(ctx context.Context, client *http.Client, url, review string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(review))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, answer)
	}
	return string(answer), err
}
