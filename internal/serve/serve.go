// Package serve puts one replica together. Its parts are in the folders below, and
// in packages certs and health.
//
// Each part is made from those before it, and calls only those:
//
//	certificates, route, caches -> registrar -> policy store -> copies -> webhook -> readiness
//
// The one thing that flows back is whether this replica is ready, which the registrar
// needs. It does not ask: a separate task tells it.
package serve

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/client-go/metadata"

	"graft.sh/graft/internal/serve/adopted"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"graft.sh/graft/internal/control/endpoints"
	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/caches"
	"graft.sh/graft/internal/serve/copies"
	"graft.sh/graft/internal/serve/deadlock"
	"graft.sh/graft/internal/serve/gate"
	"graft.sh/graft/internal/serve/memory"
	"graft.sh/graft/internal/serve/policystore"
	"graft.sh/graft/internal/serve/registration"
	"graft.sh/graft/internal/serve/rights"
	"graft.sh/graft/internal/serve/webhook"
	"graft.sh/graft/pkg/certs"
	"graft.sh/graft/pkg/health"
)

// Options configure a replica.
type Options struct {
	// Settings say where the replicas are, and what the entries leave out.
	registration.Settings
	// Configurations is the name of both webhook configurations.
	Configurations string
	// PolicyState names the ConfigMap of the last good policies.
	PolicyState string
	// InjectOnly leaves the entries to the user.
	InjectOnly bool
	// EndpointSettle is how long Service proxies may lag.
	EndpointSettle time.Duration

	Certs  certs.Options
	Server health.Options
	// Listening is the port of Server.Addr.
	Listening int32
	// MetricsAddr is "0" for no metrics.
	MetricsAddr string
	Memory      memory.Budget

	Version string
	// Pod is empty outside a cluster. Host then names the replica to people.
	Pod, Host                   string
	Log                         logr.Logger
	LogDecisions, RecordChanges bool
	// Clock tells the time for every settle time, grace period, overlap and drain.
	Clock clock.PassiveClock
}

// A replica collects the parts while they are made.
type replica struct {
	Options
	manager manager.Manager
	client  kubernetes.Interface
	events  events.EventRecorder
	server  *health.Server
	// steps are the policy store's. Whatever it reads pokes them.
	steps   *loop.Loop
	gate    *gate.Gate
	rights  *rights.Monitor
	adopted *adopted.Services

	tasks      map[string]func(context.Context)
	collectors []prometheus.Collector
}

// Run runs a replica until ctx ends and it has drained.
func Run(ctx context.Context, config *rest.Config, options Options) error {
	options.Log.Info("Starting", "version", options.Version, "namespace", options.Namespace)
	r, err := newReplica(config, options)
	if err != nil {
		return err
	}
	r.addGate()
	keeper, err := r.addCertificates()
	if err != nil {
		return err
	}
	if err := r.addAdopted(); err != nil {
		return err
	}
	route := r.addRoute(keeper)
	cluster, err := caches.New(config, r.manager.GetHTTPClient(), r.Namespace, r.Memory.Caches)
	if err != nil {
		return err
	}
	var registrar *registration.Registrar
	if !r.InjectOnly {
		registrar = r.addRegistrar(keeper, route)
	}
	r.addPolicies(cluster, route, registrar)
	return r.start(ctx)
}

func newReplica(config *rest.Config, options Options) (_ *replica, err error) {
	options.Server.Logger, options.Server.Clock = options.Log, options.Clock
	options.Server.MaxConnections = options.Memory.Connections
	r := &replica{Options: options, server: health.NewServer(options.Server), steps: loop.New(), tasks: map[string]func(context.Context){}}
	if r.rights, err = rights.New(config, r.neededRights()); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.Wrap(r.rights.Notice)
	r.tasks["rights"] = r.rights.Run
	r.manager, err = manager.New(config, manager.Options{
		WebhookServer: r.server,
		Metrics:       metricsserver.Options{BindAddress: "0"}, // it has no bound on connections; see serveMetrics
	})
	if err != nil {
		return nil, err
	}
	r.events = r.manager.GetEventRecorder("graft")
	r.collectors = append(r.collectors, r.server.Collector(), r.rights.Collector())
	r.client, err = kubernetes.NewForConfigAndClient(config, r.manager.GetHTTPClient())
	return r, err
}

// keyTimes follow those of the certificates, so that short ones try both.
func (r *replica) keyTimes() registration.KeyTimes {
	o := r.Certs.WithDefaults()
	return registration.KeyTimes{Lag: o.Settle, Interval: min(time.Hour, o.CertLifetime/6), Grace: o.Grace}
}

func (r *replica) addGate() {
	r.gate = gate.New(gate.Options{
		Read: registration.Stored(r.client, r.Configurations).Read, Steps: loop.New(),
		Lag: r.keyTimes().Lag, InjectOnly: r.InjectOnly, Home: r.Namespace, Clock: r.Clock,
	})
	r.tasks["gate"] = r.gate.Run
}

func (r *replica) addCertificates() (*certs.Keeper, error) {
	r.Certs.Events, r.Certs.Logger, r.Certs.Clock = r.events, r.Log, r.Clock
	r.Certs.TargetChanged = func() {
		r.steps.Poke()
		r.gate.Steps.Poke()
	}
	keeper, err := certs.New(r.manager, r.Certs)
	if err != nil {
		return nil, err
	}
	r.server.SetSource(keeper)
	r.collectors = append(r.collectors, keeper.Collectors()...)
	return keeper, nil
}

func (r *replica) addAdopted() error {
	targets, err := metadata.NewForConfigAndClient(r.manager.GetConfig(), r.manager.GetHTTPClient())
	r.adopted = adopted.New(r.client, targets, r.Certs)
	r.tasks["adopted"] = r.adopted.Run
	r.collectors = append(r.collectors, r.adopted.Collector())
	return err
}

// addRoute goes by the Keeper's watches.
func (r *replica) addRoute(keeper *certs.Keeper) *registration.Route {
	service, read := keeper.Watched()
	for label, kind := range map[string]target.Kind{"mutating": target.Mutating, "validating": target.Validating} {
		ref := target.Ref{Kind: kind, Name: r.Configurations}
		r.collectors = append(r.collectors, entryGauge(label, func() *target.Target { return read(ref) }))
	}
	route := registration.NewRoute(service, r.Settings)
	r.server.AddCheck("service", loop.Latch(route.Err))
	return route
}

func (r *replica) addPolicies(cluster *caches.Cluster, route *registration.Route, registrar *registration.Registrar) {
	reviews := webhook.NewMetrics()
	room := policystore.Room{Memory: r.Memory.Policies, Spare: r.Memory.Spare}
	exposed := func() {}
	if registrar != nil {
		exposed = registrar.Expose
		room.Entries = func(specs []*policy.Spec) int { return registration.Size(r.Settings, specs) }
	}
	compiler := policystore.NewCompiler(room)
	location := policystore.Location{Client: r.client.CoreV1(), Namespace: r.Namespace, State: r.PolicyState}
	store := policystore.New(policystore.Options{
		Cluster:     location,
		Steps:       r.steps,
		Caches:      cluster,
		Registrar:   registrar,
		Stay:        5 * r.EndpointSettle,
		Linger:      max(r.Certs.Settle, certs.DefaultSettle) + loop.StepTimeout,
		Compiler:    compiler,
		OthersReady: route.Endpoints.MayBeReady,
		CheckAlone:  func() error { return route.CheckAlone(r.Pod) },
		Dropped:     reviews.Forget,
		RuleDropped: reviews.ForgetRule,
		Events:      r.events,
		Clock:       r.Clock,
	})
	cluster.OnChange(r.steps.Poke)
	policies := location.Watch(r.steps.Poke)
	r.server.AddCheck("policies", loop.Latch(func() error { return cmp.Or(store.Unready(), policies.Err()) }))
	if registrar != nil {
		r.server.AddCheck("registration", loop.Latch(store.Unregistered))
	}
	r.tasks["policies"], r.tasks["watches"] = store.Run, policies.Run
	copier := r.addCopies(store, cluster, route)
	r.collectors = slices.Concat(r.collectors, store.Collectors(), reviews.Collectors())
	r.collectors = append(r.collectors,
		watch.StalenessGauge("policies", policies.Staleness), watch.StalenessGauge("caches", cluster.Staleness),
		shareGauge("policies", r.Memory.Policies, store.Used), shareGauge("caches", r.Memory.Caches, cluster.Used))

	// Asking the manager for its webhook server is what makes it start one. Register would add
	// controller-runtime's request metrics, which cost time and say less than Graft's own.
	r.manager.GetWebhookServer().WebhookMux().Handle("/", webhook.New(webhook.Options{
		Gate:     r.gate,
		Exposed:  exposed,
		Policies: store,
		Cluster:  cluster,
		Compiler: compiler,
		Memory:   r.Memory,
		Findings: func(ctx context.Context) []string {
			return r.findings(ctx, cluster, policystore.Specs(store.Roster().Policies()), copier.Report())
		},
		FindingsOf:    r.findingsOf,
		Home:          r.Namespace,
		Deadlocks:     r.findDeadlocks,
		Replica:       cmp.Or(r.Pod, r.Host),
		Metrics:       reviews,
		Log:           r.Log.WithName("webhook"),
		LogDecisions:  r.LogDecisions,
		RecordChanges: r.RecordChanges,
		Clock:         r.Clock,
	}))
}

func (r *replica) addCopies(store *policystore.Store, cluster *caches.Cluster, route *registration.Route) *copies.Copier {
	copier := copies.New(copies.Options{
		Client: r.client.CoreV1(), Namespace: r.Namespace, Secret: r.Certs.Secret, Exclude: r.Exclude, Cluster: cluster,
		Policies:   func() []*engine.Policy { return store.Roster().Policies() },
		Refresh:    store.Refresh,
		ConfigMap:  func(policy string) string { return store.Resolution().InForce[policy].ConfigMap },
		CheckAlone: func() error { return route.CheckAlone(r.Pod) },
		Events:     r.events, Clock: r.Clock,
	})
	store.OnChange(copier.Poke)
	r.tasks["copies"] = copier.Run
	r.collectors = append(r.collectors, copier.Collectors()...)
	return copier
}

// findDeadlocks warns of policies that would wait for another webhook which waits for Graft.
func (r *replica) findDeadlocks(ctx context.Context, policies []*policy.Spec) []string {
	if r.InjectOnly {
		return nil
	}
	warnings, err := deadlock.Find(ctx, r.client, r.Configurations, registration.Gates(r.Settings, policies))
	if err != nil {
		r.Log.Info("Cannot check a policy for deadlocks with other webhooks", "reason", err.Error())
	}
	return warnings
}

func (r *replica) addRegistrar(keeper *certs.Keeper, route *registration.Route) *registration.Registrar {
	address := loop.Latch(func() error { return route.CheckAddress(r.Listening) })
	registrar := registration.New(registration.Options{
		Settings:       r.Settings,
		Configurations: registration.Stored(r.client, r.Configurations),
		Version:        r.Version,
		Rollout:        registration.NewRollout(r.client.AppsV1().ReplicaSets(r.Namespace), r.Pod),
		Keys:           r.keyTimes(),
		Outage:         route.Outage,
		Bundle:         keeper.Bundle,
		Misdirected: func() error {
			// Only a proven fault counts. A first install need not wait for its endpoints to be listed.
			if err := address(); errors.Is(err, endpoints.ErrMisdirected) && !r.Server.SkipAddressCheck {
				return err
			}
			return nil
		},
		Events: r.events,
		Clock:  r.Clock,
	})
	r.server.SetSource(registeredSource{keeper, address})
	r.tasks["reach"] = func(ctx context.Context) {
		var streak registration.Streak
		var losses registration.Losses
		wait.UntilWithContext(ctx, func(context.Context) {
			now := r.Clock.Now()
			streak = streak.Extend(route.Open(r.Pod, r.server.Ready() == nil), now)
			settled := streak.Settled(r.EndpointSettle, now)
			if losses.Look(route, settled, registrar.FailsClosed()) {
				registrar.Expose()
			}
			registrar.SetReach(settled)
		}, registration.Tick)
	}
	return registrar
}

// A registeredSource proves the address of the entries that this replica writes. The
// Keeper alone would prove that of the entries that it finds.
type registeredSource struct {
	*certs.Keeper
	address func() error
}

func (s registeredSource) CheckAddress(int32) error { return s.address() }

func (r *replica) start(ctx context.Context) error {
	for name, run := range r.tasks {
		task := loop.Everywhere(func(ctx context.Context) { run(logr.NewContext(ctx, r.Log.WithName(name))) })
		if err := r.manager.Add(task); err != nil {
			return err
		}
	}
	if err := r.serveMetrics(ctx); err != nil {
		return err
	}
	return r.manager.Start(r.server.Drain(ctx))
}
