package health_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"graft.sh/graft/internal/rig"
	"graft.sh/graft/pkg/health"
)

func TestOperatorsCompileInNoEngine(t *testing.T) {
	packages := rig.Try(rig.Run(t, "go", "list", "-deps", "./pkg/certs", "./pkg/health")).Must(t)
	rig.Must(t, rig.ExpectText(packages, "cert-controller", "controller-runtime"))
	for name := range strings.Lines(packages) {
		for _, heavy := range []string{"cel-go", "cel.dev", "k8s.io/apiserver", "kustomize", "containerregistry", "distribution/"} {
			if strings.Contains(name, heavy) {
				t.Errorf("they import %s", name)
			}
		}
	}
}

func TestUnderEnvtestItServesTheFolderWithMetricsAndNoDrain(t *testing.T) {
	company, dir := rig.NewCompanyCA(t), t.TempDir()
	for name, text := range company.Issue("localhost", time.Now().Add(time.Hour)) {
		rig.Must(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
	}
	address := fmt.Sprint("127.0.0.1:", rig.FreePort())
	// A drain would wait for this clock for ever.
	s := health.NewServer(health.Options{Addr: address, EnvtestCertDir: dir, Clock: clocktesting.NewFakePassiveClock(time.Now())})
	s.SetSource(&source{})
	s.Register("/counted", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	stop, signal := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- s.Start(s.Drain(stop)) }()
	rig.Await(t, "readiness", s.Ready)
	rig.Try(rig.Post(t.Context(), rig.NewClient("localhost", company.PEM), "https://"+address+"/counted", "{}")).Must(t)
	signal()
	rig.Must(t, <-ended)

	page := httptest.NewRecorder()
	promhttp.HandlerFor(metrics.Registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
	if rig.Metric(t, page.Body.String(), `controller_runtime_webhook_requests_total{code="200",webhook="/counted"}`) == 0 {
		t.Error("the request was not counted")
	}
}

// A source has no certificate, and a Service that leads to one port.
type source struct{ leadsTo atomic.Int32 }

func (*source) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return nil, errors.New("none")
}
func (*source) Ready() error { return nil }

func (s *source) CheckAddress(port int32) error {
	return rig.Expect(port == s.leadsTo.Load(), "it listens on %d", port)
}

func TestTheAddressMustBeProvenOnce(t *testing.T) {
	port, service := int32(rig.FreePort()), &source{} //nolint:gosec // it is a port
	s := health.NewServer(health.Options{Addr: fmt.Sprint("127.0.0.1:", port), ProbeAddr: "0"})
	s.SetSource(service)
	go func() { _ = s.Start(t.Context()) }()
	rig.Await(t, "the reason", func() error {
		return rig.ExpectText(fmt.Sprint(s.Ready()), fmt.Sprint("address: it listens on ", port))
	})
	service.leadsTo.Store(port)
	rig.Must(t, s.Ready())
	service.leadsTo.Store(1)
	rig.Must(t, s.Ready())
}
