package rig

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	"graft.sh/graft/internal/trust"
)

// A Replica is one graft serve.
type Replica struct {
	*Process
	// API is its way to the API server.
	API                          *APIProxy
	Host                         string
	Port, ProbePort, MetricsPort int

	ready, lostReadiness atomic.Bool
}

// Start starts a replica, and does not wait for it.
func (in *Install) Start(flags ...string) *Replica {
	return in.StartProgram(in.Binary, func(r *Replica) []string { return append(in.ServeArgs(r), flags...) })
}

// ServeArgs returns the arguments that a replica runs with.
func (in *Install) ServeArgs(r *Replica) []string {
	return append([]string{
		"serve", "--kubeconfig", r.API.Kubeconfig, "--bind-address", r.Host, "--port", strconv.Itoa(r.Port),
		"--probe-port", strconv.Itoa(r.ProbePort), "--metrics-port", strconv.Itoa(r.MetricsPort),
	}, in.Flags...)
}

// StartProgram starts any webhook server as a replica. Args may change its Host.
func (in *Install) StartProgram(program string, args func(*Replica) []string) *Replica {
	r := &Replica{API: newAPIProxy(in), Host: "127.0.0.1", Port: FreePort(), ProbePort: FreePort(), MetricsPort: FreePort()}
	name := "replica" + rand.String(4)
	r.Process = StartProcess(in.T, name, []string{"POD_NAME=" + name, in.Clock.environment()}, program, args(r)...)
	in.Balancer.add(r)
	return r
}

// Address returns where one of the replica's ports is.
func (r *Replica) Address(port int) string { return net.JoinHostPort(r.Host, strconv.Itoa(port)) }

func (r *Replica) get(port int, path string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+r.Address(port)+path, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return string(body), err
}

// Ready returns the reason from /readyz, or nil.
func (r *Replica) Ready() error {
	_, err := r.get(r.ProbePort, "/readyz")
	return err
}

// AwaitReady waits until the balancer sends the replica connections.
func (r *Replica) AwaitReady() {
	r.t.Helper()
	Await(r.t, r.Name+" to be ready", func() error {
		if !r.Running() {
			r.t.Fatalf("%s has ended", r.Name)
		}
		if !r.ready.Load() {
			return fmt.Errorf("its probe gives: %w", r.Ready())
		}
		return nil
	})
}

// AwaitUnready waits for /readyz to fail with a reason that holds every part.
func (r *Replica) AwaitUnready(parts ...string) {
	r.t.Helper()
	Await(r.t, r.Name+" to be unready", func() error { return ExpectText(fmt.Sprint(r.Ready()), append(parts, "503")...) })
}

// Leaf returns the fingerprint of what the replica serves, or "".
func (r *Replica) Leaf() string {
	dialer := tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true}} //nolint:gosec // only to look at it
	conn, err := dialer.DialContext(r.t.Context(), "tcp", r.Address(r.Port))
	secured, ok := conn.(*tls.Conn)
	if err != nil || !ok {
		return ""
	}
	defer func() { _ = conn.Close() }()
	return trust.Fingerprint(secured.ConnectionState().PeerCertificates[0])
}

// Metrics returns the page of metrics.
func (r *Replica) Metrics() string { return Try(r.get(r.MetricsPort, "/metrics")).Must(r.t) }

// Metric returns the value of one series, such as name{label="value"}. It ends the test
// if the page has no such series.
func Metric(t T, page, series string) float64 {
	t.Helper()
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (\S+)$`).FindStringSubmatch(page)
	if match == nil {
		t.Fatalf("there is no series %s", series)
	}
	value := Try(strconv.ParseFloat(match[1], 64)).Must(t)
	Must(t, Expect(!math.IsNaN(value), "the series %s has no value", series))
	return value
}

// WebhookCalls returns how often an entry was called, by a page of an API server's metrics. An empty name stands for all.
func WebhookCalls(page, entry string) (calls float64) {
	series := regexp.MustCompile(`(?m)^apiserver_admission_webhook_request_total\{.*name="([^"]+)".* (\S+)$`)
	for _, found := range series.FindAllStringSubmatch(page, -1) {
		if count, _ := strconv.ParseFloat(found[2], 64); entry == "" || entry == found[1] {
			calls += count
		}
	}
	return calls
}
