// This is a controller-runtime webhook with Graft's rotation, readiness and drain.
// It labels each Pod that is sent to /label.
package main

import (
	"context"
	"flag"
	"log"
	"log/slog"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"graft.sh/graft/pkg/certs"
	"graft.sh/graft/pkg/health"
)

func main() {
	var listen health.Options
	var keep certs.Options
	flag.StringVar(&listen.Addr, "addr", ":9443", "where to serve webhooks")
	flag.StringVar(&listen.ProbeAddr, "probe-addr", ":8081", "where to serve /healthz and /readyz")
	flag.StringVar(&keep.Namespace, "namespace", "default", "the namespace of the Service")
	flag.StringVar(&keep.Service, "service", "labeller", "the Service in front of the replicas")
	flag.DurationVar(&keep.Settle, "ca-settle", certs.DefaultSettle, "how long API servers may take to see a new CA")
	configuration := flag.String("webhook-config", "labeller", "the MutatingWebhookConfiguration to keep the caBundle of")
	flag.Parse()
	keep.MutatingConfigurations = []string{*configuration}
	logf.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	if err := run(listen, keep); err != nil {
		log.Fatal(err)
	}
}

func run(listen health.Options, keep certs.Options) error {
	server := health.NewServer(listen)
	mgr, err := manager.New(config.GetConfigOrDie(), manager.Options{
		WebhookServer: server,
		Metrics:       metricsserver.Options{BindAddress: "0"},
	})
	if err != nil {
		return err
	}
	keeper, err := certs.New(mgr, keep)
	if err != nil {
		return err
	}
	server.SetSource(keeper)
	mgr.GetWebhookServer().Register("/label", admission.WithDefaulter(mgr.GetScheme(), labeller{}))
	return mgr.Start(server.Drain(signals.SetupSignalHandler()))
}

type labeller struct{}

func (labeller) Default(_ context.Context, pod *corev1.Pod) error {
	metav1.SetMetaDataLabel(&pod.ObjectMeta, "grafted", "yes")
	return nil
}
