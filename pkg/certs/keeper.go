package certs

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"graft.sh/graft/internal/control/endpoints"
	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/trust"
)

// A Keeper keeps one replica's serving certificate and the caBundle in step.
type Keeper struct {
	options Options
	rules   trust.Rules
	cluster cluster
	peers   peers
	watches watch.Group
	metrics *metrics
	// poke asks for another sync.
	poke func()
	// synced fails until every watch has synced once.
	synced func() error

	// Anyone reads these. The loop writes them, and switchLeaf writes serving.
	last      atomic.Pointer[reading]
	failure   atomic.Pointer[error]
	serving   atomic.Pointer[trust.Pair]
	switching sync.Mutex

	// These belong to the loop.
	repairs    *rate.Limiter
	lastBundle []byte
}

// New adds a Keeper to a manager.
func New(mgr manager.Manager, options Options) (*Keeper, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	o := options.withDefaults()
	client, err := kubernetes.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	api, steps := apiCluster{o, client}, loop.New()
	replicas := endpoints.NewWatcher(client, o.Namespace, o.Service)
	k := newKeeper(o, api, replicas, steps.Poke)
	// Watches only say when to look. Every decision rests on a fresh reading.
	k.watches = append(api.watch(steps.Poke), replicas)
	return k, mgr.Add(loop.Everywhere(func(ctx context.Context) {
		log := o.Logger
		if log.IsZero() {
			log = mgr.GetLogger()
		}
		ctx = logr.NewContext(ctx, log.WithName("certs"))
		var running sync.WaitGroup
		if !o.External {
			running.Go(func() { keepRotatorRunning(ctx, mgr, api, k.last.Load) })
		}
		k.run(ctx, steps)
		running.Wait()
	}))
}

func newKeeper(o Options, c cluster, p peers, poke func()) *Keeper {
	k := &Keeper{
		options: o,
		rules:   trust.Rules{Settle: o.Settle, Grace: o.Grace, Secret: o.Secret},
		cluster: c,
		peers:   p,
		poke:    poke,
		repairs: webhookconfig.NewRepairLimiter(),
	}
	k.metrics = newMetrics(k)
	k.synced = loop.Latch(func() error { return k.watches.Err() })
	return k
}

func (k *Keeper) run(ctx context.Context, steps *loop.Loop) {
	tick := min(max(k.options.Settle/8, 10*time.Millisecond), 500*time.Millisecond)
	var running sync.WaitGroup
	running.Go(func() { k.watches.Run(ctx) })
	running.Go(func() { wait.UntilWithContext(ctx, k.switchLeaf, tick) })
	steps.Run(ctx, tick, k.due, func(ctx context.Context) error {
		err := k.sync(ctx)
		if !loop.LostRace(err) {
			k.failure.Store(&err)
		}
		return err
	})
	running.Wait()
}
