package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strconv"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"graft.sh/graft/internal/control/endpoints"
	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/rollout"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/serve/caches"
	"graft.sh/graft/internal/serve/policystore"
	"graft.sh/graft/internal/serve/webhook"
	"graft.sh/graft/pkg/certs"
	"graft.sh/graft/pkg/health"
	"graft.sh/graft/pkg/register"
)

func newServeCommand() *cobra.Command {
	var flags serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the webhook, its certificates and its registration",
		Long: `Run one replica of Graft. It keeps its own certificates, loads the policies from the
ConfigMaps labelled graft.sh/policy: "true" in its namespace, and writes their entries
into the two webhook configurations, which the manifests ship empty.`,
		Example: `  # Outside the cluster
  graft serve --kubeconfig graft.kubeconfig --url https://graft.corp.example:9443`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := flags.complete(cmd.Flags()); err != nil {
				return err
			}
			config, err := flags.config()
			if err != nil {
				return err
			}
			return failed(serve(cmd.Context(), &flags, config, flags.logger(cmd.ErrOrStderr())))
		},
	}
	flags.bind(cmd.Flags())
	return cmd
}

// An appliance is one replica while it is put together.
type appliance struct {
	*serveFlags
	log     logr.Logger
	manager manager.Manager
	client  kubernetes.Interface
	server  *health.Server
	keeper  *certs.Keeper
	route   *endpoints.Route

	parts      map[string]func(context.Context)
	collectors []prometheus.Collector
}

func serve(ctx context.Context, flags *serveFlags, config *rest.Config, log logr.Logger) (err error) {
	log.Info("Starting", "version", version(), "namespace", flags.namespace)
	tuneCollector()
	flags.server.Logger = log
	a := &appliance{serveFlags: flags, log: log, server: health.NewServer(flags.server), parts: map[string]func(context.Context){}}
	a.manager, err = manager.New(config, manager.Options{
		WebhookServer: a.server,
		Metrics:       metricsserver.Options{BindAddress: flags.listenAddress(flags.metricsPort)},
	})
	if err != nil {
		return err
	}
	if a.client, err = kubernetes.NewForConfigAndClient(config, a.manager.GetHTTPClient()); err != nil {
		return err
	}
	if err := a.addCertificates(); err != nil {
		return err
	}
	if err := a.addPolicies(); err != nil {
		return err
	}
	for name, run := range a.parts {
		if err := a.manager.Add(loop.Everywhere(func(ctx context.Context) { run(logr.NewContext(ctx, log.WithName(name))) })); err != nil {
			return err
		}
	}
	for _, collector := range append(a.collectors, a.server.Collector()) {
		if err := metrics.Registry.Register(collector); err != nil {
			return fmt.Errorf("registering metrics: %w", err)
		}
	}
	return a.manager.Start(a.server.Drain(ctx))
}

func (a *appliance) addCertificates() (err error) {
	a.certs.Events, a.certs.Logger = a.manager.GetEventRecorder("graft"), a.log
	if a.keeper, err = certs.New(a.manager, a.certs); err != nil {
		return err
	}
	a.server.SetSource(a.keeper)

	ready := func() bool { return a.server.Ready() == nil }
	a.route = endpoints.NewRoute(a.client, a.namespace, a.service, a.url != "", ready, a.endpointSettle)
	entries, entryCounts := webhookconfig.CountEntries(a.client, a.configurations)
	a.server.AddCheck("service", loop.Latch(a.route.Err))
	a.parts["watches"] = watch.Group{a.route, entries}.Run
	a.collectors = slices.Concat(a.collectors, a.keeper.Collectors(), entryCounts)
	return nil
}

func (a *appliance) addPolicies() error {
	cluster, err := caches.New(a.manager.GetConfig(), a.manager.GetHTTPClient(), a.namespace)
	if err != nil {
		return err
	}
	reviews := webhook.NewMetrics()
	store := policystore.New(policystore.Options{
		ConfigMaps:  a.client.CoreV1().ConfigMaps(a.namespace),
		State:       a.policyState(),
		Caches:      cluster,
		Linger:      max(a.certs.Settle, certs.DefaultSettle),
		OthersReady: a.route.Endpoints.MayBeReady,
		Events:      a.certs.Events,
		Dropped:     reviews.Forget,
	})
	a.server.AddCheck("policies", store.Ready)
	a.parts["policies"] = store.Run
	a.collectors = slices.Concat(a.collectors, store.Collectors(), reviews.Collectors())
	a.collectors = append(a.collectors, watch.StalenessGauge("caches", cluster.Staleness))

	hostname, _ := os.Hostname() // only a label for people
	// Asking the manager for its webhook server is what makes it start one.
	a.manager.GetWebhookServer().Register("/", webhook.New(webhook.Options{
		Policies: store, Cluster: cluster, Advise: cluster.Advise, Metrics: reviews,
		Replica: cmp.Or(os.Getenv("POD_NAME"), hostname), Log: a.log.WithName("webhook"),
	}))
	if !a.injectOnly {
		a.addRegistration(store)
	}
	return nil
}

func (a *appliance) addRegistration(store *policystore.Store) {
	registrar := register.New(register.Options{
		Settings: register.Settings{
			Namespace: a.namespace, Service: a.service, Port: int32(a.servicePort), URL: a.url, Exclude: a.exclusions(a.namespace),
		},
		Client:    a.client,
		Name:      a.configurations,
		Version:   version(),
		Rollout:   rollout.New(a.client.AppsV1().ReplicaSets(a.namespace), os.Getenv("POD_NAME")),
		Policies:  store.Fresh,
		Behind:    store.Hold,
		Bundle:    a.keeper.Bundle,
		Reachable: a.route.Reachable,
		Events:    a.certs.Events,
	})
	store.OnChange(registrar.Poke)
	a.server.AddCheck("registration", registrar.Ready)
	a.parts["register"] = registrar.Run
}

// tuneCollector keeps the heap inside the container's limit, which the manifests
// pass in bytes. Go's own variables, if set, have the last word.
func tuneCollector() {
	if limit, err := strconv.ParseInt(os.Getenv("MEMORY_LIMIT"), 10, 64); err == nil && limit > 0 && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(limit / 10 * 7)
	}
}
