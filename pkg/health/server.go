package health

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

// The defaults of [Options].
const (
	DefaultDrainDelay   = 5 * time.Second
	DefaultDrainTimeout = 20 * time.Second
)

const (
	// idleTimeout exceeds the API server's 90 s, so that it is the one to hang up.
	// Closing an idle connection from here would race with its next request.
	idleTimeout   = 2 * time.Minute
	headerTimeout = 5 * time.Second
	// The API server gives a webhook at most 30 s.
	requestTimeout  = 35 * time.Second
	shutdownTimeout = 5 * time.Second

	defaultMaxConnections, maxProbeConnections = 1024, 64
)

// Options configure a [Server].
type Options struct {
	// Addr is where webhooks are served. It defaults to ":9443".
	Addr string
	// ProbeAddr is where /healthz and /readyz are served. It defaults to ":8081".
	// With "0" they are not: give [Server.StartedChecker] to the manager's probes.
	ProbeAddr string
	// DrainDelay is the least time that a replica keeps answering after it goes
	// unready, for Service proxies to notice. It defaults to 5 seconds.
	DrainDelay time.Duration
	// DrainTimeout is the most. It defaults to 20 seconds. Keep it at least 5
	// seconds under the Pod's terminationGracePeriodSeconds.
	DrainTimeout time.Duration
	// MaxConnections bounds the connections to Addr, each of which takes some 32 KiB. Beyond
	// it, idle ones are closed in a way that fails no request. It defaults to 1,024.
	MaxConnections int
	// ConfigureTLS, if set, may adjust the TLS settings, to demand client
	// certificates for instance.
	ConfigureTLS func(*tls.Config)
	// SkipAddressCheck lets a replica be ready although the Service leads to another port
	// than Addr's. It is for a proxy in the Pod that listens in the Server's place.
	SkipAddressCheck bool
	// EnvtestCertDir is for tests. Give it envtest's LocalServingCertDir, and the Server
	// serves the certificate there in place of its Source's. It then does not drain, and
	// ProbeAddr defaults to "0".
	EnvtestCertDir string
	// Logger defaults to controller-runtime's.
	Logger logr.Logger
	// Clock times the drain. It defaults to the real one; a test may give its own.
	Clock clock.PassiveClock
}

// A Server serves webhooks and probes. Make it a manager's WebhookServer.
type Server struct {
	options Options
	mux     *http.ServeMux
	// registry is never started. It only adds handlers to mux, with controller-runtime's
	// request metrics, which that library offers in no other way.
	registry webhook.Server
	log      logr.Logger
	// complaints paces the log of a replica that stays unready.
	complaints *rate.Limiter

	mu     sync.Mutex // guards source and checks
	source Source
	checks []check

	// port is zero unless the Server is listening.
	port atomic.Int32
	// addressProven is set once the Service has been seen to lead to that port.
	addressProven, draining atomic.Bool
	// ready is what the last probe was told, and wasReady whether any was told yes.
	ready, wasReady atomic.Bool
	// active counts the requests in progress, and finished those answered.
	active, finished atomic.Int64
}

var _ webhook.Server = (*Server)(nil)

// NewServer returns a Server that is not ready until it has a [Source].
func NewServer(options Options) *Server {
	options.Addr = cmp.Or(options.Addr, ":9443")
	if options.EnvtestCertDir != "" {
		options.ProbeAddr = cmp.Or(options.ProbeAddr, "0")
	}
	options.ProbeAddr = cmp.Or(options.ProbeAddr, ":8081")
	options.MaxConnections = cmp.Or(max(options.MaxConnections, 0), defaultMaxConnections)
	options.DrainDelay = cmp.Or(options.DrainDelay, DefaultDrainDelay)
	options.DrainTimeout = cmp.Or(options.DrainTimeout, max(DefaultDrainTimeout, options.DrainDelay))
	if options.Logger.IsZero() {
		options.Logger = logf.Log
	}
	if options.Clock == nil {
		options.Clock = clock.RealClock{}
	}
	s := &Server{options: options, mux: http.NewServeMux(), log: options.Logger.WithName("server")}
	s.source = &fixedSource{err: errors.New("SetSource has not been called")}
	s.registry = webhook.NewServer(webhook.Options{WebhookMux: s.mux})
	if options.EnvtestCertDir != "" {
		s.source = loadFiles(options.EnvtestCertDir)
	}
	s.complaints = rate.NewLimiter(rate.Every(15*time.Second), 1)
	s.complaints.Allow() // a normal start is not worth a complaint
	s.AddCheck("listener", s.checkListener)
	s.AddCheck("certificate", func() error { return s.currentSource().Ready() })
	s.AddCheck("address", s.checkAddress)
	s.AddCheck("shutdown", s.checkShutdown)
	return s
}

// Register serves a webhook at a path, with the request metrics that controller-runtime's
// own server gives it.
func (s *Server) Register(path string, hook http.Handler) { s.registry.Register(path, hook) }

// WebhookMux returns the mux behind [Server.Register]. A handler that is added to it has no metrics.
func (s *Server) WebhookMux() *http.ServeMux { return s.mux }

// NeedLeaderElection is false: every replica serves.
func (*Server) NeedLeaderElection() bool { return false }

// StartedChecker returns [Server.Ready], for a manager's own probes.
func (s *Server) StartedChecker() healthz.Checker {
	return func(*http.Request) error { return s.probe() }
}

// Start serves until ctx ends. The manager calls it.
func (s *Server) Start(ctx context.Context) error {
	var config net.ListenConfig
	hooks, err := config.Listen(ctx, "tcp", s.options.Addr)
	if err != nil {
		return fmt.Errorf("listening for webhooks: %w", err)
	}
	group, running := errgroup.WithContext(ctx)
	if s.options.ProbeAddr != "0" {
		probes, err := config.Listen(ctx, "tcp", s.options.ProbeAddr)
		if err != nil {
			return errors.Join(fmt.Errorf("listening for probes: %w", err), hooks.Close())
		}
		group.Go(func() error { return s.serve(running, probes, maxProbeConnections, s.probeHandler()) })
	}
	if address, ok := hooks.Addr().(*net.TCPAddr); ok {
		s.port.Store(int32(address.AddrPort().Port()))
	}
	defer s.port.Store(0)
	group.Go(func() error {
		return s.serve(running, newTLSListener(hooks, s.tlsConfig(), s.log), s.options.MaxConnections, http.HandlerFunc(s.serveWebhook))
	})
	return group.Wait()
}

func (s *Server) tlsConfig() *tls.Config {
	config := &tls.Config{
		MinVersion: tls.VersionTLS12,
		// The API server speaks HTTP/1.1 to a Service, and the drain relies on its
		// "Connection: close".
		NextProtos: []string{"http/1.1"},
		// A resumed session would skip the current certificate.
		SessionTicketsDisabled: true,
		GetCertificate:         s.GetCertificate,
	}
	if s.options.ConfigureTLS != nil {
		s.options.ConfigureTLS(config)
	}
	return config
}

// serve does not pass ctx on to requests, which must outlive the start of a shutdown.
func (s *Server) serve(ctx context.Context, listener net.Listener, limit int, handler http.Handler) error {
	bounded := &connections{Listener: listener, limit: limit}
	server := &http.Server{
		Handler:           handler,
		ConnState:         bounded.track,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       requestTimeout,
		WriteTimeout:      requestTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    32 << 10,
		ErrorLog:          slog.NewLogLogger(logr.ToSlogHandler(s.log), slog.LevelError),
	}
	stopped := make(chan error, 1)
	go func() { stopped <- server.Serve(bounded) }()
	select {
	case err := <-stopped:
		return err
	case <-ctx.Done():
	}
	// Shutdown would close idle connections with no farewell.
	_ = listener.Close() // an error here would not change what is left to do
	for deadline := time.Now().Add(shutdownTimeout); bounded.dismissIdle() > 0 && time.Now().Before(deadline); {
		time.Sleep(pollInterval)
	}
	if err := server.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}
