package copies

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/serve/caches"
)

// Options configure a Copier.
type Options struct {
	Client corev1client.CoreV1Interface
	// Namespace is Graft's, and Secret the one in it that holds the certificates.
	Namespace, Secret string
	Exclude           resource.Exclusions
	// Policies returns those in force, and Refresh reads them afresh.
	Policies func() []*engine.Policy
	Refresh  func(context.Context) error
	// ConfigMap names the one that holds a policy, or gives "" if that is not in force.
	ConfigMap func(policy string) string
	// Cluster has the namespaces. It and Clock are also for a policy's when, and its exemptions.
	Cluster *caches.Cluster
	Clock   clock.PassiveClock
	// CheckAlone fails while a replica of another rollout is at work. That may exclude other namespaces.
	CheckAlone func() error
	Events     events.EventRecorder
}

// A Copier keeps the copies. It watches nothing until a policy has some.
type Copier struct {
	Options
	loop   *loop.Loop
	report atomic.Pointer[Report]
	scopes scopes

	// These belong to the loop.
	followers map[resource.Selection]*follower
	pace      *rate.Limiter
	lanes     lanes
	workers   sync.WaitGroup
	// outcomes has room for every task that is under way.
	outcomes chan outcome
}

const (
	writesPerSecond = 25
	// batch is how many writes rest on one reading of the policies. A new namespace waits for at most one batch.
	batch = 15
	tick  = 500 * time.Millisecond
)

// New returns a Copier that has yet to be run.
func New(options Options) *Copier {
	c := &Copier{
		Options: options, loop: loop.New(), followers: map[resource.Selection]*follower{}, pace: rate.NewLimiter(writesPerSecond, batch),
		outcomes: make(chan outcome, quickTasks+slowTasks), scopes: scopes{known: map[resource.Name]scope{}},
	}
	c.report.Store(&Report{})
	c.Cluster.OnNamespaces(c.loop.Poke)
	return c
}

// Poke says that the policies have changed.
func (c *Copier) Poke() { c.loop.Poke() }

// Run keeps the copies until ctx ends.
func (c *Copier) Run(ctx context.Context) {
	defer c.workers.Wait()
	last := &survey{poll: &poll{}}
	due := func() bool { return last.waiting || (!last.poll.due.IsZero() && !c.Clock.Now().Before(last.poll.due)) }
	c.loop.Run(ctx, tick, due, func(step context.Context) error {
		policies := c.copying()
		demands := demandsOf(policies)
		c.follow(ctx, demands)
		c.collect(time.Now())
		last = c.survey(demands, &poll{
			earlier: last.poll.answers, answers: make(map[question]remembered, len(last.poll.answers)), now: c.Clock.Now(),
			ask: func(p *engine.Policy, n caches.Namespace) answer { return c.ask(step, p, n) },
		}, time.Now())
		last.policies, last.poll.earlier = policies, nil
		c.publish(logr.FromContextOrDiscard(ctx), last.Report)
		return c.start(step, ctx, last.tasks)
	})
}

// copying returns the policies in force that have copies.
func (c *Copier) copying() []*engine.Policy {
	return slices.DeleteFunc(slices.Clone(c.Policies()), func(p *engine.Policy) bool { return p.Copies == nil })
}

// follow starts the watches that some demands need, and stops all others.
func (c *Copier) follow(ctx context.Context, demands map[resource.Selection]demand) {
	for source, f := range c.followers {
		if demands[source] == nil {
			f.stop()
			delete(c.followers, source)
		}
	}
	for _, source := range sortedSources(demands) {
		if c.followers[source] == nil && len(c.followers) < policy.MaxCopies {
			f := &follower{client: client{c.Client, source, c.Namespace}, attempts: map[string]attempt{}, busy: sets.New[string]()}
			f.mirror = f.watch(c.loop.Poke)
			watching, stop := context.WithCancel(ctx)
			go f.mirror.Run(watching)
			f.stop = stop
			c.followers[source] = f
		}
	}
}

func sortedSources(demands map[resource.Selection]demand) []resource.Selection {
	return slices.SortedFunc(maps.Keys(demands), func(a, b resource.Selection) int { return strings.Compare(a.String(), b.String()) })
}

// publish tells the log and Events of each problem that is new.
func (c *Copier) publish(log logr.Logger, report Report) {
	known := c.report.Swap(&report).Problems
	for _, problem := range report.Problems {
		configMap := c.ConfigMap(problem.Policy)
		if configMap == "" || slices.Contains(known, problem) {
			continue
		}
		log.Info("Copies have a problem", "policy", problem.Policy, "reason", string(problem.Reason))
		file := &corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Namespace: c.Namespace, Name: configMap}
		// Events that differ only in their note are counted as one, so the action tells them apart.
		action := fmt.Sprintf("%.120s", problem.Message)
		c.Events.Eventf(file, nil, corev1.EventTypeWarning, "CopyProblem", action, "%.900s", problem.Message)
	}
}
