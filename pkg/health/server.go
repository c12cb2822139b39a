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
	// ConfigureTLS, if set, may adjust the TLS settings, to demand client
	// certificates for instance.
	ConfigureTLS func(*tls.Config)
	// Logger defaults to controller-runtime's.
	Logger logr.Logger
	// Clock times the drain. It defaults to the real one; a test may give its own.
	Clock clock.PassiveClock
}

// A Source has the certificate to serve. A certs.Keeper is one.
type Source interface {
	GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error)
	// Ready says why the API server would not trust the certificate.
	Ready() error
}

// A Server serves webhooks and probes. Make it a manager's WebhookServer.
type Server struct {
	options Options
	mux     *http.ServeMux
	log     logr.Logger
	// complaints paces the log of a replica that stays unready.
	complaints *rate.Limiter

	mu     sync.Mutex // guards source and checks
	source Source
	checks []check

	listening, draining atomic.Bool
	// ready is what the last probe was told, and wasReady whether any was told yes.
	ready, wasReady atomic.Bool
	// active counts the requests in progress, and finished those answered.
	active, finished atomic.Int64
}

var _ webhook.Server = (*Server)(nil)

// NewServer returns a Server that is not ready until it has a [Source].
func NewServer(options Options) *Server {
	options.Addr = cmp.Or(options.Addr, ":9443")
	options.ProbeAddr = cmp.Or(options.ProbeAddr, ":8081")
	options.DrainDelay = cmp.Or(options.DrainDelay, DefaultDrainDelay)
	options.DrainTimeout = cmp.Or(options.DrainTimeout, max(DefaultDrainTimeout, options.DrainDelay))
	if options.Logger.IsZero() {
		options.Logger = logf.Log
	}
	if options.Clock == nil {
		options.Clock = clock.RealClock{}
	}
	s := &Server{options: options, mux: http.NewServeMux(), log: options.Logger.WithName("server"), source: noSource{}}
	s.complaints = rate.NewLimiter(rate.Every(15*time.Second), 1)
	s.complaints.Allow() // a normal start is not worth a complaint
	s.AddCheck("listener", s.checkListener)
	s.AddCheck("certificate", func() error { return s.currentSource().Ready() })
	s.AddCheck("shutdown", s.checkShutdown)
	return s
}

// SetSource says where the certificate comes from.
func (s *Server) SetSource(source Source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.source = source
}

func (s *Server) currentSource() Source {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.source
}

type noSource struct{}

func (noSource) Ready() error { return errors.New("SetSource has not been called") }
func (n noSource) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return nil, n.Ready()
}

// Register serves a webhook at a path. Unlike controller-runtime's own server it
// adds no request metrics; admission.StandaloneWebhook can.
func (s *Server) Register(path string, hook http.Handler) { s.mux.Handle(path, hook) }

// WebhookMux returns the mux behind [Server.Register].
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
		group.Go(func() error { return s.serve(running, probes, s.probeHandler()) })
	}
	s.listening.Store(true)
	defer s.listening.Store(false)
	group.Go(func() error {
		return s.serve(running, newTLSListener(hooks, s.tlsConfig(), s.log), http.HandlerFunc(s.serveWebhook))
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
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return s.currentSource().GetCertificate(hello)
		},
	}
	if s.options.ConfigureTLS != nil {
		s.options.ConfigureTLS(config)
	}
	return config
}

// serve does not pass ctx on to requests, which must outlive the start of a shutdown.
func (s *Server) serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       requestTimeout,
		WriteTimeout:      requestTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    32 << 10,
		ErrorLog:          slog.NewLogLogger(logr.ToSlogHandler(s.log), slog.LevelError),
	}
	stopped := make(chan error, 1)
	go func() { stopped <- server.Serve(listener) }()
	select {
	case err := <-stopped:
		return err
	case <-ctx.Done():
	}
	// Shutdown would wait seconds for connections that were never used.
	for deadline := time.Now().Add(shutdownTimeout); s.active.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(pollInterval)
	}
	return server.Close()
}
