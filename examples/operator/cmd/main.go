// This is an operator in the shape that kubebuilder gives it, with Graft's certificates.
// docs/operators.md shows the lines that differ.
package main

import (
	"flag"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	v1 "graft.sh/graft/examples/operator/api/v1"
	"graft.sh/graft/examples/operator/api/v1alpha1"
	"graft.sh/graft/examples/operator/widget"
	"graft.sh/graft/pkg/certs"
	"graft.sh/graft/pkg/health"
)

func main() {
	metricsAddr := flag.String("metrics-bind-address", "0", "where to serve metrics; 0 turns them off")
	probeAddr := flag.String("health-probe-bind-address", ":8081", "where to serve /healthz and /readyz")
	leaderElection := flag.Bool("leader-elect", false, "run the controller on only one replica at a time")
	flag.Parse()
	ctrl.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))

	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	utilruntime.Must(v1.AddToScheme(scheme))
	utilruntime.Must(v1alpha1.AddToScheme(scheme))

	webhookServer := health.NewServer(health.Options{ProbeAddr: "0"})

	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Scheme:                 scheme,
		Metrics:                metricsserver.Options{BindAddress: *metricsAddr},
		WebhookServer:          webhookServer,
		HealthProbeBindAddress: *probeAddr,
		LeaderElection:         *leaderElection,
		LeaderElectionID:       "leader.widgets.example",
	})
	exitOn(err, "Failed to make the manager")

	keeper, err := certs.New(mgr, certs.Options{
		Namespace: os.Getenv("POD_NAMESPACE"), Service: "widget-webhook-service",
		MutatingConfigurations: []string{"widget-mutating"}, ValidatingConfigurations: []string{"widget-validating"},
		CRDs: []string{"widgets.widgets.example"}, APIServices: []string{"v1.stats.widgets.example"},
	})
	utilruntime.Must(err)
	webhookServer.SetSource(keeper)

	exitOn(widget.SetupController(mgr), "Failed to set up the controller")
	exitOn(widget.SetupWebhooks(mgr), "Failed to set up the webhooks")

	exitOn(mgr.AddHealthzCheck("healthz", healthz.Ping), "Failed to add the health check")
	exitOn(mgr.AddReadyzCheck("readyz", webhookServer.StartedChecker()), "Failed to add the ready check")
	exitOn(mgr.Start(webhookServer.Drain(ctrl.SetupSignalHandler())), "Failed to run the manager")
}

func exitOn(err error, message string) {
	if err != nil {
		ctrl.Log.Error(err, message)
		os.Exit(1)
	}
}
