//go:build !race

package policystore

import (
	"flag"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/serve/handover"
	"graft.sh/graft/internal/serve/registration"
)

var (
	seeds     = flag.Int("seeds", 15, "how many histories of policy changes to simulate")
	firstSeed = flag.Int("seed", 1, "the first of them")
)

// The simulation runs the real decider and roster. Around them it has a model of the rest: the API server
// with its conditional writes, each replica's two loops with a pause between any two requests, and the handler.
//
// A watch may lag without bound. An API server may lag by up to the linger time.
func TestNoRequestMeetsAnEntryThatAReadyReplicaCannotAnswer(t *testing.T) {
	var calls, lateCalls, regroupings int
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		w := newWorld(t, seed)
		w.live(5*time.Minute, true)
		w.live(4*time.Minute, false)
		w.expectSettled()
		calls, lateCalls, regroupings = calls+w.calls, lateCalls+w.lateCalls, regroupings+w.regroupings
	}
	t.Logf("%d calls, %d of them for a deleted policy that the replica never had in force; %d writes of shared entries",
		calls, lateCalls, regroupings)
	if lateCalls == 0 || regroupings == 0 {
		t.Error("the simulation never reached the case that it is for")
	}
}

const simulatedTick = 200 * time.Millisecond

type world struct {
	t      *testing.T
	seed   int
	random *rand.Rand
	now    time.Time
	// pace is the chance of a change in one tick.
	pace   float64
	serial int

	files map[string]File // by ConfigMap
	state savedState
	// entries has every set of entries that there has been, the present one last.
	entries []registered
	// These count the writes of each.
	filesVersion, stateVersion int

	replicas                      []*simulatedReplica
	calls, lateCalls, regroupings int
}

type registered struct {
	at    time.Time
	paths []string
}

// policies returns those that the entries call, in order.
func (r registered) policies() (names []string) {
	for _, path := range r.paths {
		names = append(names, policy.CalledAt(path)...)
	}
	return names
}

func newWorld(t *testing.T, seed int) *world {
	w := &world{t: t, seed: seed, random: rand.New(rand.NewPCG(uint64(seed), 0)), files: map[string]File{}, entries: []registered{{}}} //nolint:gosec // seeds are positive
	w.now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	w.pace = []float64{0.005, 0.05, 0.5}[seed%3]
	for range 3 {
		w.replicas = append(w.replicas, w.start())
	}
	return w
}

func (w *world) chance(p float64) bool { return w.random.Float64() < p }

func (w *world) upTo(most time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(most) + 1))
}

func (w *world) live(length time.Duration, eventful bool) {
	for end := w.now.Add(length); w.now.Before(end); w.now = w.now.Add(simulatedTick) {
		if eventful && w.chance(w.pace) {
			w.changeAPolicy()
		}
		for i, r := range w.replicas {
			if eventful && w.chance(0.002) {
				r.stop()
				w.replicas[i] = w.start()
			}
			w.replicas[i].tick()
		}
		if w.chance(0.3) {
			w.call()
		}
	}
}

// changeAPolicy adds, edits, renames, moves, breaks or deletes one. There are few names, so that they return.
func (w *world) changeAPolicy() {
	w.filesVersion++
	w.serial++
	configMap := fmt.Sprint("c", w.random.IntN(4))
	name, lookups := fmt.Sprint("p", w.random.IntN(12)), ""
	if w.chance(0.3) {
		lookups = "lookups: [configmaps]\n"
	}
	failure := []string{"Fail", "Fail", "Ignore"}[w.random.IntN(3)] // this decides which share an entry
	text := fmt.Sprintf("apiVersion: graft.sh/v1\nkind: Policy\nname: %s\nmatch: [{resources: [pods], failurePolicy: %s}]\n"+
		"%srules: [{name: v%d, set: {}}]\n", name, failure, lookups, w.serial)
	switch old, exists := w.files[configMap]; {
	case exists && w.chance(0.4):
		delete(w.files, configMap)
	case exists && w.chance(0.2):
		w.files[configMap] = File{configMap, "p", old.Text + "broken: true\n"}
	case exists && w.chance(0.3):
		w.files[configMap] = File{configMap, "p", strings.Replace(old.Text, "name: v", "name: v1", 1)}
	default:
		w.files[configMap] = File{configMap, "p", text}
	}
}

func (w *world) list() (files []File) {
	for _, name := range slices.Sorted(maps.Keys(w.files)) {
		files = append(files, w.files[name])
	}
	return files
}

func (w *world) called() []string { return w.entries[len(w.entries)-1].policies() }

// call is a request from an API server that may lag, as the handler deals with it.
func (w *world) call() {
	seenAt, seen := w.now.Add(-[]time.Duration{0, w.upTo(time.Second), w.upTo(testRules.Linger)}[w.random.IntN(3)]), len(w.entries)-1
	for w.entries[seen].at.After(seenAt) {
		seen--
	}
	r := w.replicas[w.random.IntN(len(w.replicas))]
	for _, name := range w.entries[seen].policies() {
		if !r.ready {
			return
		}
		w.calls++
		call := handover.Call{Policy: name, Resource: resource.Pods}
		if _, fits := r.last.roster.Answer(call); !fits {
			r.refresh(func() bool { return true })
		}
		if p, _ := r.last.roster.Answer(call); p == nil || p.Name != name {
			w.t.Fatalf("seed %d: at %s a ready replica cannot answer for %s", w.seed, w.now.Format(time.TimeOnly), name)
		}
		if !r.everHad[name] {
			w.lateCalls++
		}
	}
}

// expectSettled checks that nothing is left over after a quiet time.
func (w *world) expectSettled() {
	want := slices.Sorted(maps.Keys(w.state.policies))
	if !slices.Equal(w.called(), want) || len(w.state.deleted) > 0 {
		w.t.Fatalf("seed %d: the entries call %v, saved are %v, and deleted %v", w.seed, w.called(), want, w.state.deleted)
	}
	for _, r := range w.replicas {
		answered := slices.Sorted(maps.Keys(r.last.roster.Answered()))
		if !r.ready || !slices.Equal(answered, want) || !maps.Equal(r.last.Saved, w.state.policies) {
			w.t.Fatalf("seed %d: a replica (ready: %t) answers for %v, not %v", w.seed, r.ready, answered, want)
		}
		r.stop()
	}
}

type simulatedReplica struct {
	*testReplica
	warmCaches
	w *world
	// lag is that of its watches, and slowness the most that one of its requests takes.
	lag, slowness time.Duration
	warmAt        time.Time

	noted   handover.Entries
	ready   bool
	everHad map[string]bool
	loops   []*simulatedLoop
	// The store's loop and the registrar's.
	store, registrar *simulatedLoop
}

// A simulatedLoop runs a step that pauses between its requests.
type simulatedLoop struct {
	resume func() (time.Duration, bool)
	stop   func()
	wakeAt time.Time
	// pokedAt is when the loop is to run next, or zero. Seen is the version that its watch has reported.
	pokedAt time.Time
	seen    int
}

func (l *simulatedLoop) poke(at time.Time) {
	if l.pokedAt.IsZero() || at.Before(l.pokedAt) {
		l.pokedAt = at
	}
}

func (w *world) start() *simulatedReplica {
	r := &simulatedReplica{testReplica: newTestReplica(roomy), w: w, everHad: map[string]bool{}, warmAt: w.now.Add(w.upTo(10 * time.Second))}
	r.lag = []time.Duration{0, 2 * time.Second, time.Minute}[w.random.IntN(3)]
	r.slowness = []time.Duration{0, time.Second, 7 * time.Second}[w.random.IntN(3)]
	r.caches, r.noted = r, handover.Entries{Unreadable: true}
	r.store, r.registrar = r.newLoop(r.refresh), r.newLoop(r.register)
	return r
}

// newLoop runs step, whose pause reports false if the replica has crashed.
func (r *simulatedReplica) newLoop(step func(pause func() bool) bool) *simulatedLoop {
	l := &simulatedLoop{pokedAt: r.w.now}
	l.resume, l.stop = iter.Pull(func(yield func(time.Duration) bool) {
		alive := true
		pause := func() bool {
			alive = alive && yield(r.w.upTo(r.slowness))
			return alive
		}
		for alive && yield(0) {
			if !l.pokedAt.IsZero() && !r.w.now.Before(l.pokedAt) {
				l.pokedAt = time.Time{}
				if !step(pause) {
					l.poke(r.w.now)
				}
			}
		}
	})
	r.loops = append(r.loops, l)
	return l
}

func (r *simulatedReplica) stop() {
	for _, l := range r.loops {
		l.stop()
	}
}

func (r *simulatedReplica) Check(spec *policy.Spec) error {
	if spec.Needs.Lookups != nil && r.w.now.Before(r.warmAt) {
		return watch.ErrSyncing
	}
	return nil
}

func (r *simulatedReplica) tick() {
	w := r.w
	for i, version := range []int{w.filesVersion + w.stateVersion, len(w.entries)} {
		if l := r.loops[i]; l.seen != version {
			l.seen = version
			l.poke(w.now.Add(w.upTo(r.lag)))
		}
	}
	if r.last.Loading != nil || testRules.Due(r.last.roster, r.noted, w.now) {
		r.store.poke(w.now)
	}
	if r.last.roster.NeedsEntries(r.noted, w.now) {
		r.registrar.poke(w.now)
	}
	for _, l := range r.loops {
		if !w.now.Before(l.wakeAt) {
			pause, _ := l.resume()
			l.wakeAt = w.now.Add(pause)
		}
	}
}

// refresh is Store.refresh. It reports false if it must be tried again.
func (r *simulatedReplica) refresh(pause func() bool) bool {
	w, old := r.w, r.last
	saved, stateVersion := w.state, w.stateVersion
	if !pause() {
		return false
	}
	d, err := r.decide(w.t.Context(), w.t.Context(), old, snapshot{saved: saved, files: w.list()}, r.noted, w.now)
	if err != nil {
		w.t.Fatal(err)
	}
	// A replica has one refresh at a time. Here a later one overtakes, and the earlier gives way.
	if (!d.stored && (!pause() || w.stateVersion != stateVersion)) || r.last != old {
		return false
	}
	if !d.stored {
		w.state, d.stored = d.state, true
		w.stateVersion++
	}
	if !maps.Equal(old.Saved, d.Saved) {
		r.registrar.poke(w.now)
	}
	r.last = d
	for name := range d.InForce {
		r.everHad[name] = true
	}
	return true
}

// register is Registrar.sync.
func (r *simulatedReplica) register(pause func() bool) bool {
	w := r.w
	version := len(w.entries)
	r.noted = handover.Entries{Policies: w.called(), ReadAt: w.now}
	if !pause() || !r.refresh(pause) || !r.last.roster.Complete() {
		return false
	}
	var wanted registered
	for _, entry := range registration.Entries(registration.Settings{Share: true}, webhookconfig.Mutating, Specs(r.last.Policies())) {
		wanted.paths = append(wanted.paths, webhookconfig.Path(entry))
	}
	if inForce := slices.Sorted(maps.Keys(r.last.InForce)); !slices.Equal(wanted.policies(), inForce) {
		w.t.Fatalf("seed %d: %v are in force, and the entries would be %v", w.seed, inForce, wanted.paths)
	}
	if !slices.Equal(wanted.paths, w.entries[version-1].paths) {
		if !pause() || len(w.entries) != version || w.now.Sub(r.noted.ReadAt) > testRules.Write {
			return false
		}
		w.entries = append(w.entries, registered{w.now, wanted.paths})
		if len(wanted.paths) < len(wanted.policies()) {
			w.regroupings++
		}
	}
	r.ready = true
	return true
}
