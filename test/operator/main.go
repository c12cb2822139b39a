// This is examples/operator for the tests. Its flags give it short settle times, or the
// certificates of the tools that an operator moves in from.
package main

import (
	"cmp"
	"crypto/tls"
	"flag"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/go-logr/logr"
	"github.com/open-policy-agent/cert-controller/pkg/rotator"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/certwatcher"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	v1 "graft.sh/graft/examples/operator/api/v1"
	"graft.sh/graft/examples/operator/api/v1alpha1"
	"graft.sh/graft/examples/operator/widget"
	"graft.sh/graft/internal/rig/testclock"
	"graft.sh/graft/pkg/certs"
	"graft.sh/graft/pkg/health"
)

type settings struct {
	listen                 health.Options
	keep                   certs.Options
	probeAddr, metricsAddr string
	certDir                string
	certController, stock  bool
	leaderElection         bool
}

func main() {
	s := settings{keep: certs.Options{
		MutatingConfigurations: []string{"widget-mutating"}, ValidatingConfigurations: []string{"widget-validating"},
		CRDs: []string{"widgets.widgets.example"}, APIServices: []string{"v1.stats.widgets.example"},
	}}
	flag.StringVar(&s.listen.Addr, "addr", ":9443", "where to serve webhooks")
	flag.DurationVar(&s.listen.DrainDelay, "drain-delay", 0, "")
	flag.StringVar(&s.probeAddr, "probe-addr", ":8081", "")
	flag.StringVar(&s.metricsAddr, "metrics-addr", "0", "")
	flag.BoolVar(&s.leaderElection, "leader-elect", false, "")
	flag.StringVar(&s.keep.Namespace, "namespace", os.Getenv("POD_NAMESPACE"), "")
	flag.StringVar(&s.keep.Service, "service", "widget-webhook-service", "")
	flag.StringVar(&s.keep.Secret, "secret", "", "")
	flag.DurationVar(&s.keep.Settle, "settle", 0, "")
	flag.DurationVar(&s.keep.Grace, "grace", 0, "")
	flag.BoolVar(&s.keep.ClientAuth, "client-auth", false, "")
	flag.StringVar(&s.certDir, "cert-dir", "", "serve the Secret that is mounted here, and run no Keeper")
	flag.BoolVar(&s.certController, "cert-controller", false, "with -cert-dir, run cert-controller in the usual way")
	flag.BoolVar(&s.stock, "stock-server", false, "with -cert-dir, use controller-runtime's server, which does not drain")
	flag.Parse()
	ctrl.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	s.keep.Clock = testclock.Follow(os.Getenv(testclock.Variable))
	s.listen.Clock = s.keep.Clock
	s.run()
}

func (s settings) run() {
	scheme := runtime.NewScheme()
	utilruntime.Must(cmp.Or(clientgoscheme.AddToScheme(scheme), v1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)))
	s.listen.ProbeAddr = "0"
	server := health.NewServer(s.listen)
	options := ctrl.Options{
		Scheme: scheme, WebhookServer: server, HealthProbeBindAddress: s.probeAddr,
		Metrics:        metricsserver.Options{BindAddress: s.metricsAddr},
		LeaderElection: s.leaderElection, LeaderElectionID: "leader.widgets.example",
	}
	if s.stock {
		host, port, err := net.SplitHostPort(s.listen.Addr)
		utilruntime.Must(err)
		http1 := func(config *tls.Config) { config.NextProtos = []string{"http/1.1"} }
		options.WebhookServer = webhook.NewServer(webhook.Options{
			Host: host, Port: must(strconv.Atoi(port)), CertDir: s.certDir, TLSOpts: []func(*tls.Config){http1},
		})
	}
	mgr, ctx := must(ctrl.NewManager(ctrl.GetConfigOrDie(), options)), server.Drain(ctrl.SetupSignalHandler())
	if s.certDir == "" {
		server.SetSource(must(certs.New(mgr, s.keep)))
	} else {
		watcher := must(certwatcher.New(filepath.Join(s.certDir, "tls.crt"), filepath.Join(s.certDir, "tls.key")))
		server.SetSource(mounted{watcher})
		utilruntime.Must(mgr.Add(watcher))
	}
	if s.certController {
		utilruntime.Must(rotator.AddRotator(mgr, s.rotator()))
	}
	utilruntime.Must(cmp.Or(
		widget.SetupController(mgr), widget.SetupWebhooks(mgr),
		mgr.AddHealthzCheck("healthz", healthz.Ping), mgr.AddReadyzCheck("readyz", options.WebhookServer.StartedChecker()),
	))
	utilruntime.Must(mgr.Start(ctx))
}

func (s settings) rotator() *rotator.CertRotator {
	return &rotator.CertRotator{
		SecretKey: types.NamespacedName{Namespace: s.keep.Namespace, Name: cmp.Or(s.keep.Secret, s.keep.Service+"-tls")},
		CertDir:   s.certDir, CAName: "widget-ca", CAOrganization: "widget", DNSName: s.keep.Service + "." + s.keep.Namespace + ".svc",
		IsReady: make(chan struct{}),
		Webhooks: []rotator.WebhookInfo{
			{Type: rotator.Mutating, Name: s.keep.MutatingConfigurations[0]},
			{Type: rotator.Validating, Name: s.keep.ValidatingConfigurations[0]},
			{Type: rotator.CRDConversion, Name: s.keep.CRDs[0]},
			{Type: rotator.APIService, Name: s.keep.APIServices[0]},
		},
	}
}

// mounted serves the files of a Secret volume.
type mounted struct{ *certwatcher.CertWatcher }

func (mounted) Ready() error { return nil }

func must[T any](value T, err error) T {
	utilruntime.Must(err)
	return value
}
