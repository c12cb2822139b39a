package adopted

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/pkg/certs"
)

// Services runs a Publisher for each declaration. None has a say in another's work, or in the replica's readiness.
type Services struct {
	client       kubernetes.Interface
	targets      metadata.Interface
	own          certs.Options
	declarations *watch.Mirror[*corev1.ConfigMap]
	// secrets and states hold the version of each object in Graft's namespace, from the first declaration on.
	secrets, states *watch.Mirror[string]
	watchState      sync.Once
	steps           *loop.Loop
	// redeclared is set until a step has followed a change of the declarations.
	redeclared atomic.Bool
	minting    sync.Mutex
	// running is by the uid of a ConfigMap. A map never changes once stored.
	running atomic.Pointer[map[types.UID]*service]
}

// A service has no Publisher if its Item has an error.
type service struct {
	Item
	*certs.Publisher
	stop func()
	// versions are those of its private state, when it was last told.
	versions [2]string
}

// New returns Services that have yet to be run. Own are the options of Graft's own Keeper.
func New(client kubernetes.Interface, targets metadata.Interface, own certs.Options) *Services {
	s := &Services{client: client, targets: targets, own: own, steps: loop.New()}
	options := watch.Options{What: "the declarations of certificates", Labels: Selector, Changed: func() {
		s.redeclared.Store(true)
		s.steps.Poke()
	}}
	s.declarations = watch.New(client.CoreV1().ConfigMaps(own.Namespace), options, func(c *corev1.ConfigMap) *corev1.ConfigMap {
		meta := metav1.ObjectMeta{Name: c.Name, UID: c.UID, CreationTimestamp: c.CreationTimestamp}
		return &corev1.ConfigMap{ObjectMeta: meta, Data: c.Data, BinaryData: c.BinaryData}
	})
	versionsOf := func(plural string) *watch.Mirror[string] {
		objects := targets.Resource(corev1.SchemeGroupVersion.WithResource(plural)).Namespace(own.Namespace)
		return watch.New(objects, watch.Options{What: "Graft's " + plural, Changed: s.steps.Poke}, metav1.Object.GetResourceVersion)
	}
	s.secrets, s.states = versionsOf("secrets"), versionsOf("configmaps")
	s.running.Store(&map[types.UID]*service{})
	return s
}

// Run works until ctx ends.
func (s *Services) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { s.declarations.Run(ctx) })
	s.steps.Run(ctx, time.Hour, func() bool { return false }, func(context.Context) error {
		if s.redeclared.Swap(false) {
			s.follow(ctx, &running)
		}
		s.pokeChanged()
		return nil
	})
	running.Wait()
}

// follow starts and stops Publishers, which run until ctx ends.
func (s *Services) follow(ctx context.Context, running *sync.WaitGroup) {
	log, old, next := logr.FromContextOrDiscard(ctx), maps.Clone(*s.running.Load()), map[types.UID]*service{}
	own := Declaration{Namespace: s.own.Namespace, Service: s.own.Service, Secret: s.own.Secret}
	for _, item := range Resolve(s.declarations.Values(), own) {
		uid := item.ConfigMap.UID
		same := old[uid]
		if same != nil && reflect.DeepEqual(same.Declaration, item.Declaration) && fmt.Sprint(same.Err) == fmt.Sprint(item.Err) {
			next[uid] = same
			delete(old, uid)
			continue
		}
		next[uid] = &service{Item: item, stop: func() {}}
		if item.Err != nil {
			log.Info("A declaration of a certificate is broken", "detail", item.Err.Error())
			continue
		}
		s.watchState.Do(func() { running.Go(func() { watch.Group{s.secrets, s.states}.Run(ctx) }) })
		publisher := certs.NewPublisher(s.client, s.targets, item.options(s.own), certs.Publication{
			Namespace: item.Namespace, Secret: item.Secret, Minting: &s.minting,
			Owner: metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: item.ConfigMap.Name, UID: uid},
		})
		ctx, stop := context.WithCancel(logr.NewContext(ctx, log.WithValues("service", item.String())))
		next[uid].Publisher, next[uid].stop = publisher, stop
		running.Go(func() { publisher.Run(ctx) })
	}
	s.running.Store(&next)
	for _, gone := range old {
		gone.stop()
	}
}

func (s *Services) pokeChanged() {
	for _, one := range *s.running.Load() {
		if one.Err != nil {
			continue
		}
		secret, _ := s.secrets.Get(s.own.Namespace, one.State())
		state, _ := s.states.Get(s.own.Namespace, one.State())
		if versions := [2]string{secret, state}; versions != one.versions {
			one.versions = versions
			one.Poke()
		}
	}
}

// Survey asks the Pods of the Service that a ConfigMap declares.
func (s *Services) Survey(ctx context.Context, configMap string) certs.Standing {
	for _, one := range *s.running.Load() {
		if one.ConfigMap.Name == configMap && one.Err == nil {
			return one.Survey(ctx)
		}
	}
	return certs.Standing{Failure: fmt.Errorf("%w for the replica to see the declaration", loop.ErrNotYet)}
}
