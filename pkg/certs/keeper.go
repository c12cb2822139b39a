package certs

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"graft.sh/graft/internal/control/webhookconfig"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"graft.sh/graft/internal/control/endpoints"
	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/trust"
)

// A Keeper keeps one replica's serving certificate and the caBundle in step.
type Keeper struct {
	options Options
	rules   trust.Rules
	targets []target.Ref
	cluster cluster
	peers   peers
	service *endpoints.Service
	// watches are those that a replica cannot do without.
	watches, targetWatches watch.Group
	metrics                *metrics
	// description is nil for a Publisher, whose declaration says it all.
	description *state.Keeper
	// handOver gives the offered leaf to whoever serves it, if that is not this process.
	handOver func(context.Context, *reading) error
	// poke asks for another sync.
	poke func()
	// started is checkStarted, until that has passed once.
	started   func() error
	startedAt time.Time

	// Anyone reads these. The loop writes them, and switchLeaf writes serving.
	last      atomic.Pointer[reading]
	failure   atomic.Pointer[error]
	serving   atomic.Pointer[trust.Pair]
	switching sync.Mutex

	// These belong to the loop.
	upkeeps map[target.Ref]*upkeep
	repairs *rate.Limiter
}

// New adds a Keeper to a manager.
func New(mgr manager.Manager, options Options) (*Keeper, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	o := options.WithDefaults()
	client, err := kubernetes.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	metadataClient, err := metadata.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	api, steps := apiCluster{o, client}, loop.New()
	self := endpoints.FindSelf(mgr.GetConfig())
	service := endpoints.NewService(client, o.Namespace, o.Service, self)
	k := newKeeper(o, api, endpointPeers{service.Endpoints, self}, steps.Poke)
	k.service = service
	k.description.Program, _, _ = strings.Cut(cmp.Or(mgr.GetConfig().UserAgent, rest.DefaultKubernetesUserAgent()), "/")
	// Watches only say when to look. Every decision rests on a fresh reading.
	k.watches = append(api.watch(steps.Poke), service.Endpoints)
	k.targetWatches = target.Watch(metadataClient, k.targets, func() {
		if steps.Poke(); o.TargetChanged != nil {
			o.TargetChanged()
		}
	})
	return k, mgr.Add(withCaches{cache: mgr.GetCache(), Everywhere: func(ctx context.Context) {
		log := o.Logger
		if log.IsZero() {
			log = mgr.GetLogger()
		}
		ctx = logr.NewContext(ctx, log.WithName("certs"))
		var running sync.WaitGroup
		running.Go(func() { service.Spec.Run(ctx) })
		k.run(ctx, steps)
		running.Wait()
	}})
}

// Watched returns the Service as the Keeper follows it, and a way to its latest reading of a target, which is nil if there is none.
// Graft's own replica shares them, so that each object is watched once. Other programs have no use for them.
func (k *Keeper) Watched() (*endpoints.Service, func(target.Ref) *target.Target) {
	return k.service, func(ref target.Ref) *target.Target {
		if r, at := k.last.Load(), slices.Index(k.targets, ref); r != nil && at >= 0 {
			return r.targets[at].stored
		}
		return nil
	}
}

// withCaches is a runnable that the manager starts together with its caches. Any other waits for
// those, which may themselves be waiting for a conversion webhook to get its certificate.
type withCaches struct {
	loop.Everywhere
	cache cache.Cache
}

func (r withCaches) GetCache() cache.Cache { return r.cache }

func newKeeper(o Options, c cluster, p peers, poke func()) *Keeper {
	targets := o.targets()
	k := &Keeper{
		options:   o,
		rules:     trust.Rules{Settle: o.Settle, Grace: o.Grace, Secret: o.Secret},
		cluster:   c,
		peers:     p,
		poke:      poke,
		upkeeps:   newUpkeeps(targets),
		repairs:   webhookconfig.NewRepairLimiter(),
		handOver:  func(context.Context, *reading) error { return nil },
		targets:   targets,
		startedAt: o.Clock.Now(),
		description: &state.Keeper{
			Service: o.Service, Secret: o.Secret, External: o.External, Targets: targets, Started: time.Now().UTC(),
		},
	}
	k.metrics = newMetrics(k)
	k.started = loop.Latch(k.checkStarted)
	return k
}

func (k *Keeper) allWatches() watch.Group { return slices.Concat(k.watches, k.targetWatches) }

func (k *Keeper) run(ctx context.Context, steps *loop.Loop) {
	var running sync.WaitGroup
	switchLeaf := func(ctx context.Context) { _ = k.switchLeaf(ctx) }
	running.Go(func() { wait.UntilWithContext(ctx, switchLeaf, k.options.tick()) })
	k.watchAndStep(ctx, steps, k.due, k.sync)
	running.Wait()
}

func (k *Keeper) watchAndStep(ctx context.Context, steps *loop.Loop, due func() bool, step func(context.Context) error) {
	var running sync.WaitGroup
	running.Go(func() { k.allWatches().Run(ctx) })
	steps.Run(ctx, k.options.tick(), due, func(ctx context.Context) error {
		err := step(ctx)
		if !loop.LostRace(err) {
			k.failure.Store(&err)
		}
		return err
	})
	running.Wait()
}
