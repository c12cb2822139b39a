package certs

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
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
	manager manager.Manager
	client  kubernetes.Interface
	loop    *loop.Loop
	watches watch.Group
	peers   *endpoints.Watcher
	metrics *metrics
	// synced fails until every watch has synced once.
	synced func() error

	// The loop writes these, and anyone reads them.
	serving atomic.Pointer[trust.Pair]
	last    atomic.Pointer[reading]
	failure atomic.Pointer[error]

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
	k := &Keeper{
		options: o,
		rules:   trust.Rules{Settle: o.Settle, Grace: o.Grace, Secret: o.Secret},
		manager: mgr,
		client:  client,
		loop:    loop.New(),
		repairs: webhookconfig.NewRepairLimiter(),
	}
	k.metrics = newMetrics(k)
	k.peers = endpoints.NewWatcher(client, o.Namespace, o.Service)
	// Watches only say when to look. Every decision rests on a fresh reading.
	k.watches = append(webhookconfig.Watch(client, o.configurations(), k.loop.Poke), k.peers,
		watch.Signal(k.secrets(), watch.Options{What: fmt.Sprintf("Secret %q", o.Secret), Name: o.Secret, Changed: k.loop.Poke}),
		watch.Signal(k.configMaps(), watch.Options{What: fmt.Sprintf("ConfigMap %q", o.State), Name: o.State, Changed: k.loop.Poke}))
	k.synced = loop.Latch(k.watches.Err)
	return k, mgr.Add(loop.Everywhere(k.run))
}

func (k *Keeper) run(ctx context.Context) {
	log := k.options.Logger
	if log.IsZero() {
		log = k.manager.GetLogger()
	}
	ctx = logr.NewContext(ctx, log.WithName("certs"))
	var running sync.WaitGroup
	running.Go(func() { k.watches.Run(ctx) })
	if !k.options.External {
		running.Go(func() { k.runRotator(ctx) })
	}
	tick := min(max(k.options.Settle/8, 10*time.Millisecond), 500*time.Millisecond)
	k.loop.Run(ctx, tick, func() bool { return k.due(ctx) }, func(ctx context.Context) error {
		err := k.sync(ctx)
		if !loop.LostRace(err) {
			k.failure.Store(&err)
		}
		return err
	})
	running.Wait()
}

// GetCertificate returns the leaf to serve. It fits [tls.Config].
func (k *Keeper) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if pair := k.serving.Load(); pair != nil {
		return &pair.Certificate, nil
	}
	return nil, errors.New("there is no certificate to serve yet")
}

// Ready says why the API server would not trust this replica, or returns nil.
// It makes no API call, and losing the API server does not change its answer.
func (k *Keeper) Ready() error {
	serving, last, now := k.serving.Load(), k.last.Load(), time.Now()
	var failure error
	if stored := k.failure.Load(); stored != nil {
		failure = *stored
	}
	var problem string
	switch {
	case last == nil:
		problem = "starting"
	case serving == nil:
		problem = "nothing to serve yet: " + k.explainWait(last, now)
	case !serving.InDate(now):
		problem = fmt.Sprintf("the served certificate is valid only from %s to %s: %s",
			serving.NotBefore.Format(time.RFC3339), serving.NotAfter.Format(time.RFC3339), k.explainWait(last, now))
	// Every replica sees a wiped bundle at once. They stay ready while they repair it.
	case !last.view.Trusts(serving.CA.Fingerprint) && (isRefusal(failure) || (last.view.Ledger != nil && last.view.Ledger.Find(serving.CA.Fingerprint) == nil)):
		problem = "the caBundle does not hold the CA of the served certificate"
	default:
		return k.synced()
	}
	if failure != nil {
		return fmt.Errorf("%s: %w", problem, failure)
	}
	return errors.New(problem)
}

func (k *Keeper) explainWait(r *reading, now time.Time) string {
	view := k.view(r, now)
	if view.Offered == nil {
		return fmt.Sprintf("Secret %q is not usable: %v", k.options.Secret, cmp.Or(r.unusable, errors.New("its certificate has expired")))
	}
	if reason := k.rules.WaitReason(view, now); reason != "" {
		return "the Secret's certificate must wait: " + reason
	}
	return "the Secret's certificate is about to be served"
}
