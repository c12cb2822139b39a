//go:build !race

package policystore

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/gate"
	"graft.sh/graft/internal/serve/registration"
)

var (
	seeds     = flag.Int("seeds", 9, "how many histories of policy changes to simulate")
	firstSeed = flag.Int("seed", 1, "the first of them")
)

// The simulation runs real Stores and Registrars, on a clock of its own. Around them it has a model of the API server,
// with conditional writes and slow requests. A watch may lag by a minute, and so may the entries that an API server uses.
// The replicas' clocks differ, keys show, and the configuration is restored from a backup or rolled back to have no keys.
func TestAReadyReplicaAnswersEachEntryWithPoliciesThatAreNoOlder(t *testing.T) {
	var calls, early int
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, seed)
			w.live(4*time.Minute, true)
			w.live(8*time.Minute, false)
			w.expectSettled()
			calls, early = calls+w.calls, early+w.early
		})
	}
	t.Logf("%d calls, %d of them to a replica that was behind", calls, early)
	if early == 0 {
		t.Error("the simulation never reached the case that it is for")
	}
}

// keyTimes allow for the slowest API server here.
var keyTimes = registration.KeyTimes{Lag: 70 * time.Second, Interval: 3 * time.Minute, Grace: 3 * time.Minute}

type skewedClock time.Duration

func (c skewedClock) Now() time.Time                  { return time.Now().Add(time.Duration(c)) }
func (c skewedClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

type world struct {
	t    *testing.T
	seed int
	// pace is the chance of a change in one tick.
	pace     float64
	replicas []*simulatedReplica
	callers  sync.WaitGroup

	mu     sync.Mutex // guards the rest
	random *rand.Rand
	serial int
	files  map[string]string // by ConfigMap
	state  *corev1.ConfigMap
	// saved has the policies of each generation, and configs each version of the configuration, the present one last.
	saved        map[int]string
	configs      []sighting
	calls, early int
	// shown are paths that someone has seen, and keyWrites counts the writes that changed only keys.
	shown     []string
	keyWrites int
}

type sighting struct {
	at time.Time
	webhookconfig.Config
}

func newWorld(t *testing.T, seed int) *world {
	w := &world{t: t, seed: seed, random: rand.New(rand.NewPCG(uint64(seed), 0)), pace: []float64{0.005, 0.05, 0.5}[seed%3]} //nolint:gosec // seeds are positive
	w.files, w.state, w.saved = map[string]string{}, &corev1.ConfigMap{}, map[int]string{}
	w.configs = []sighting{{Config: webhookconfig.Config{Kind: webhookconfig.Mutating}}}
	w.locked(func() { w.replicas = []*simulatedReplica{w.start(), w.start(), w.start()} })
	return w
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *world) chance(p float64) bool { return w.random.Float64() < p }

func (w *world) upTo(most ...time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(most[w.random.IntN(len(most))]) + 1))
}

func (w *world) live(length time.Duration, eventful bool) {
	for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		w.locked(func() {
			if eventful && w.chance(w.pace) {
				w.changeAPolicy()
			}
			if eventful && w.chance(0.002) {
				w.goBack()
			}
			for i, r := range w.replicas {
				if eventful && w.chance(0.002) && r.ready {
					w.shown = append(w.shown, keyedPaths(w.configs[len(w.configs)-1])...)
					for _, witness := range w.replicas { // each sees the same endpoint go
						witness.options.Registrar.Expose()
					}
				}
				if eventful && w.chance(0.002) {
					r.crash()
					w.replicas[i] = w.start()
				}
				if r.ready = r.ready || cmp.Or(r.Unready(), r.Unregistered()) == nil; r.ready && w.chance(0.1) {
					w.call(r)
				}
			}
		})
	}
}

// changeAPolicy adds, edits, renames, moves, breaks or deletes one. There are few names and versions, so that they return.
func (w *world) changeAPolicy() {
	configMap, lookups := fmt.Sprint("c", w.random.IntN(4)), ""
	if w.chance(0.3) {
		lookups = "lookups: [configmaps]\n"
	}
	switch old, exists := w.files[configMap]; {
	case exists && w.chance(0.4):
		delete(w.files, configMap)
	case exists && w.chance(0.2):
		w.files[configMap] = old + "broken: true\n"
	default:
		w.files[configMap] = fmt.Sprintf("apiVersion: graft.sh/v1\nkind: Policy\nname: p%d\nmatch: [{resources: [pods], failurePolicy: %s}]\n"+
			"%srules: [{name: v%d, set: {}}]\n", w.random.IntN(4), []string{"Fail", "Ignore"}[w.random.IntN(2)], lookups, w.random.IntN(2))
	}
	w.tellWatches()
}

func keyedPaths(config sighting) (paths []string) {
	for _, entry := range config.Entries {
		paths = append(paths, webhookconfig.Address(entry).Path)
	}
	return paths
}

// goBack restores an earlier configuration, or writes it as a release with no keys would.
//
// A replica that starts after a restore knows only the backup. So it cannot know another secret, or keys that the backup has ended.
// Nor can it tell a rollback from a first install, if that leaves no entries.
func (w *world) goBack() {
	present := webhookconfig.ReadStamp(w.configs[len(w.configs)-1].Annotations)
	earlier := w.configs[w.random.IntN(len(w.configs))].Config
	if stamp := webhookconfig.ReadStamp(earlier.Annotations); stamp == nil || len(earlier.Entries) == 0 {
		return
	} else if w.chance(0.5) || present == nil || present.Keys.Secret != stamp.Keys.Secret || stamp.Keys.Oldest > present.Keys.Oldest {
		stamp.Keys, earlier.Entries = webhookconfig.Keys{}, slices.Clone(earlier.Entries)
		earlier.Annotations = stamp.Onto(nil)
		for i := range earlier.Entries {
			entry := earlier.Entries[i].DeepCopy()
			entry.ClientConfig.Service.Path = new(webhookconfig.Path(*entry))
			earlier.Entries[i] = *entry
		}
	}
	w.serial++
	earlier.ResourceVersion = strconv.Itoa(w.serial)
	w.configs = append(w.configs, sighting{time.Now(), earlier})
	w.tellWatches()
}

func (w *world) tellWatches() {
	for _, r := range w.replicas {
		time.AfterFunc(w.upTo(r.lag), r.gate.Steps.Poke)
		time.AfterFunc(w.upTo(r.lag), r.options.Steps.Poke)
	}
}

func generationOf(version string) int {
	number, _, _ := strings.Cut(version, "-")
	generation, _ := strconv.Atoi(number)
	return generation
}

// call is a request from an API server that may lag.
func (w *world) call(r *simulatedReplica) {
	seenAt, seen := time.Now().Add(-w.upTo(0, time.Second, time.Minute)), len(w.configs)-1
	for w.configs[seen].at.After(seenAt) {
		seen--
	}
	for _, entry := range w.configs[seen].Entries {
		route, _ := policy.ParseRoute(webhookconfig.Path(entry))
		if w.calls++; generationOf(r.Roster().Version) < generationOf(route.Version) {
			w.early++
		}
		w.callers.Go(func() {
			ctx, cancel := context.WithTimeout(r.life, 2*time.Minute)
			defer cancel()
			isAdmitted := r.gate.Admits(ctx, webhookconfig.Address(entry).Path)
			roster, err := r.AtLeast(ctx, route.Version)
			w.locked(func() {
				switch {
				case r.life.Err() != nil:
				case !isAdmitted:
					w.t.Errorf("seed %d: a ready replica refuses %s, of version %d of %d", w.seed, webhookconfig.Address(entry).Path, seen, len(w.configs))
				case err != nil:
					w.t.Errorf("seed %d: a ready replica cannot answer: %v", w.seed, err)
				case generationOf(roster.Version) < generationOf(route.Version), namesOf(roster) != w.saved[generationOf(roster.Version)]:
					w.t.Errorf("seed %d: version %s is answered by %s, with %s", w.seed, route.Version, roster.Version, namesOf(roster))
				}
			})
		})
	}
}

func namesOf(roster *Roster) string {
	var names []string
	for _, p := range roster.Policies() {
		names = append(names, p.Name)
	}
	return fmt.Sprint(names)
}

// expectSettled checks that nothing is left over after a quiet time, and that nobody writes.
func (w *world) expectSettled() {
	var before int
	w.locked(func() { before = w.serial - w.keyWrites })
	w.live(time.Minute, false)
	w.callers.Wait()
	for _, r := range w.replicas {
		for _, path := range append(w.shown[max(len(w.shown)-3, 0):], "/mutate/p0") {
			if r.gate.Admits(r.life, path) {
				w.t.Errorf("seed %d: %s still opens", w.seed, path)
			}
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	saved, err := readSaved(w.state)
	if err != nil || len(saved.deleted) > 0 || w.serial-w.keyWrites != before || w.keyWrites > 60 {
		w.t.Errorf("seed %d: there were %d more writes, %d of keys, and deleted are %v: %v", w.seed, w.serial-w.keyWrites-before, w.keyWrites, saved.deleted, err)
	}
	paths := pathsOf([]*webhookconfig.Config{&w.configs[len(w.configs)-1].Config})
	for _, r := range w.replicas {
		roster := r.Roster()
		wanted := pathsOf([]*webhookconfig.Config{{Entries: roster.layout[webhookconfig.Mutating]}})
		if !r.ready || !slices.Equal(paths, wanted) || !maps.Equal(r.Resolution().Saved, saved.policies) || len(roster.held()) != len(saved.policies) {
			w.t.Errorf("seed %d: a replica (ready: %t) holds %d policies, and wants %v, not %v", w.seed, r.ready, len(roster.held()), wanted, paths)
		}
		r.crash()
	}
}

// A simulatedReplica is a Store, and its view of the world.
type simulatedReplica struct {
	*Store
	warmCaches
	gate  *gate.Gate
	w     *world
	life  context.Context
	crash func()
	// lag is that of its watches, and slowness the most that one of its requests takes.
	lag, slowness time.Duration
	warmAt        time.Time
	ready         bool
}

func (w *world) start() *simulatedReplica {
	r := &simulatedReplica{w: w, lag: w.upTo(0, 2*time.Second, time.Minute), slowness: w.upTo(0, 100*time.Millisecond, 2*time.Second)}
	r.life, r.crash = context.WithCancel(w.t.Context())
	r.warmAt = time.Now().Add(w.upTo(10 * time.Second))
	passes := func() error { return nil }
	skewed := skewedClock(w.upTo(0, time.Minute, time.Hour) * time.Duration(1-2*w.random.IntN(2)))
	r.gate = gate.New(gate.Options{Read: r.Read, Steps: loop.New(), Lag: keyTimes.Lag, Clock: skewed})
	go r.gate.Run(r.life)
	registrar := registration.New(registration.Options{
		Keys: keyTimes, Outage: func() (bool, error) { return false, nil },
		Configurations: r, Rollout: registration.NewRollout(nil, ""), Misdirected: passes,
		Bundle: func(context.Context) ([]byte, error) { return []byte("CA"), nil }, Events: &events.FakeRecorder{}, Clock: skewed,
	})
	registrar.SetReach(registration.Reach{This: true})
	r.Store = New(Options{
		Steps:   loop.New(),
		Cluster: r, Caches: r, Compiler: NewCompiler(roomy), Registrar: registrar, Stay: 2 * time.Second, Linger: linger,
		OthersReady: func() bool { return true }, CheckAlone: passes,
		Dropped: func(string) {}, RuleDropped: func(string, string) {}, Events: &events.FakeRecorder{}, Clock: clock.RealClock{},
	})
	time.AfterFunc(time.Until(r.warmAt), r.options.Steps.Poke)
	go r.Run(r.life)
	return r
}

func (r *simulatedReplica) Check(spec *policy.Spec) error {
	if spec.Needs.Lookups != nil && time.Now().Before(r.warmAt) {
		return watch.ErrSyncing
	}
	return nil
}

// request takes some time to arrive.
func (r *simulatedReplica) request(ctx context.Context, serve func() error) (err error) {
	var delay time.Duration
	r.w.locked(func() { delay = r.w.upTo(r.slowness) })
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(delay):
		r.w.locked(func() { err = serve() })
		return err
	}
}

// write stores an object, unless the stored one has another resourceVersion than it had when it was read.
func (w *world) write(object, stored *metav1.ObjectMeta, store func()) error {
	if object.ResourceVersion != stored.ResourceVersion {
		return apierrors.NewConflict(schema.GroupResource{}, "", nil)
	}
	w.serial++
	object.ResourceVersion = strconv.Itoa(w.serial)
	store()
	w.tellWatches()
	return nil
}

func (r *simulatedReplica) ReadState(ctx context.Context) (state *corev1.ConfigMap, err error) {
	err = r.request(ctx, func() error { state = r.w.state; return nil })
	return state, err
}

func (r *simulatedReplica) WriteState(ctx context.Context, state *corev1.ConfigMap) error {
	return r.request(ctx, func() error {
		saved, err := readSaved(state)
		return cmp.Or(err, r.w.write(&state.ObjectMeta, &r.w.state.ObjectMeta, func() {
			r.w.state, r.w.saved[saved.generation] = state, fmt.Sprint(slices.Sorted(maps.Keys(saved.policies)))
		}))
	})
}

func (r *simulatedReplica) EachPolicy(ctx context.Context, visit func(*corev1.ConfigMap)) error {
	return r.request(ctx, func() error {
		for name, text := range r.w.files {
			visit(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"p": text}})
		}
		return nil
	})
}

func (r *simulatedReplica) Read(ctx context.Context) (configs []*webhookconfig.Config, err error) {
	err = r.request(ctx, func() error { configs = append(configs, new(r.w.configs[len(r.w.configs)-1].Config)); return nil })
	return configs, err
}

func (r *simulatedReplica) Write(ctx context.Context, config *webhookconfig.Config, stamp *webhookconfig.Stamp, entries []webhookconfig.Entry) error {
	return r.request(ctx, func() error {
		next := sighting{time.Now(), *config}
		if next.Annotations = stamp.Onto(nil); entries != nil {
			next.Entries = entries
		}
		return r.w.write(&next.ObjectMeta, &r.w.configs[len(r.w.configs)-1].ObjectMeta, func() {
			r.w.configs = append(r.w.configs, next)
			if old := webhookconfig.ReadStamp(config.Annotations); old != nil && old.Keys != stamp.Keys && old.Generation == stamp.Generation {
				r.w.keyWrites++
			}
		})
	})
}
