package trust

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// The simulation runs the decisions of several replicas against a model of the
// API. Each replica does one read or write at a time, so that every interleaving
// and a crash between any two writes can happen.

const tick = 100 * time.Millisecond

var simulatedRules = Rules{Settle: 5 * time.Second, Grace: 20 * time.Second, Secret: "tls"}

// maxLag is how late a watch can be. It must be under the grace period.
const maxLag = 4 * time.Second

type world struct {
	random      *rand.Rand
	now         time.Time
	lifetime    time.Duration
	losesLedger bool

	secret *Leaf
	minted []*Leaf
	// replaced is when the Secret lately got another CA.
	replaced []time.Time
	ledger   versioned[*Ledger]
	bundles  [2]versioned[[]CA]
	// dropped is when each CA was last absent from a bundle.
	dropped  map[string]time.Time
	replicas []*replica
	writes   int
}

type versioned[T any] struct {
	value   T
	version int
}

// write succeeds only for a writer who read the present version.
func (v *versioned[T]) write(value T, read versioned[T]) bool {
	if read.version != v.version {
		return false
	}
	v.value, v.version = value, v.version+1
	return true
}

type replica struct {
	serving *Leaf
	// last is the last whole reading, and the fields after it the one in progress.
	last    *View
	step    int
	bundles [2]versioned[[]CA]
	ledger  versioned[*Ledger]
	wanted  *Ledger
	// events are when the watch will report each change.
	events []time.Time
	again  bool
}

func (w *world) changed() {
	for _, r := range w.replicas {
		lag := time.Duration(0)
		if w.random.IntN(3) == 0 {
			lag = time.Duration(w.random.Int64N(int64(maxLag)))
		}
		r.events = append(r.events, w.now.Add(lag))
	}
}

func (w *world) mint() {
	id := fmt.Sprint(len(w.minted))
	w.secret = &Leaf{Fingerprint: id, NotBefore: w.now, NotAfter: w.now.Add(w.lifetime), CA: CA{Fingerprint: id, NotAfter: w.now.Add(w.lifetime)}}
	w.minted, w.replaced = append(w.minted, w.secret), append(w.replaced, w.now)
	w.changed()
}

func (w *world) view(r *replica) *View {
	view := *r.last
	view.Serving = r.serving
	view.OthersReady = slices.ContainsFunc(w.replicas, func(other *replica) bool { return other != r && other.serving != nil })
	if view.Offered != nil && !view.Offered.InDate(w.now) {
		view.Offered = nil
	}
	return &view
}

func (w *world) choose(r *replica) {
	if view := w.view(r); view.Offered != nil && simulatedRules.WaitReason(view, w.now) == "" {
		r.serving = view.Offered
	}
}

// advance takes a replica one step on, as a Keeper's loop would.
func (w *world) advance(r *replica) {
	switch r.step++; r.step {
	case 1:
		pending := len(r.events)
		r.events = slices.DeleteFunc(r.events, func(at time.Time) bool { return !at.After(w.now) })
		if r.last != nil {
			w.choose(r)
			if !r.again && len(r.events) == pending && simulatedRules.Advance(w.view(r), w.now).Equal(r.last.Ledger) {
				r.step = 0
			}
		}
		r.again = false
	case 2, 3:
		r.bundles[r.step-2] = w.bundles[r.step-2]
	case 4:
		r.ledger = w.ledger
	case 5:
		r.last = &View{Bundles: [][]CA{r.bundles[0].value, r.bundles[1].value}, Ledger: r.ledger.value, Offered: w.secret}
		w.choose(r)
		r.wanted = simulatedRules.Advance(w.view(r), w.now)
	case 6:
		if !r.wanted.Equal(r.ledger.value) && !w.wrote(r, w.ledger.write(r.wanted, r.ledger)) {
			r.step = 0
		}
	default:
		var bundle []CA
		for _, entry := range r.wanted.CAs {
			bundle = append(bundle, entry.CA)
		}
		if i := r.step - 7; len(bundle) > 0 && !slices.Equal(bundle, r.bundles[i].value) {
			w.wrote(r, w.bundles[i].write(bundle, r.bundles[i]))
		}
		r.step %= 8
	}
}

func (w *world) wrote(r *replica, succeeded bool) bool {
	if r.again = true; succeeded {
		w.writes++
		w.changed()
	}
	return succeeded
}

// fault harms the Secret, the ledger or a replica.
func (w *world) fault(secretToo bool) {
	switch choice := w.random.IntN(10); {
	case choice < 4:
		// A Deployment keeps one replica ready. With none, there is no promise.
		i := w.random.IntN(len(w.replicas))
		if r := w.replicas[i]; r.last != nil && w.view(r).OthersReady {
			w.replicas[i] = &replica{}
		}
	case !secretToo:
	case choice < 7:
		w.secret = nil
		w.changed()
	case choice < 9 || !w.losesLedger:
		w.secret, w.replaced = w.minted[w.random.IntN(len(w.minted))], append(w.replaced, w.now)
		w.changed()
	default:
		// Its times go with it, so every CA in the bundle starts anew.
		w.ledger.write(nil, w.ledger)
		w.replaced = slices.Repeat([]time.Time{w.now}, len(w.bundles[0].value)+1)
		w.changed()
	}
}

// run lets time pass, with a fault about once in every so many ticks.
func (w *world) run(t *testing.T, length time.Duration, faultEvery int, secretToo bool) {
	for end := w.now.Add(length); w.now.Before(end); w.now = w.now.Add(tick) {
		if faultEvery > 0 && w.random.IntN(faultEvery) == 0 {
			w.fault(secretToo)
		}
		if (w.secret == nil && w.random.IntN(3) == 0) || (w.secret != nil && w.secret.NotAfter.Sub(w.now) < w.lifetime/3) {
			w.mint()
		}
		for range 4 * len(w.replicas) {
			w.advance(w.replicas[w.random.IntN(len(w.replicas))])
			w.check(t)
		}
	}
}

func (w *world) check(t *testing.T) {
	view := View{Bundles: [][]CA{w.bundles[0].value, w.bundles[1].value}}
	for _, leaf := range w.minted[1:] { // the first was there before any request
		if ca := leaf.CA.Fingerprint; w.dropped[ca] != w.now && !view.Trusts(ca) {
			w.dropped[ca] = w.now
		}
	}
	for i, r := range w.replicas {
		if r.serving == nil {
			continue
		}
		ca := r.serving.CA.Fingerprint
		// A lagging API server holds any bundle of the last settle time.
		if !view.Trusts(ca) || w.now.Sub(w.dropped[ca]) < simulatedRules.Settle || !r.serving.InDate(w.now) {
			t.Fatalf("at %s replica %d serves CA %s, which an API server may not trust", w.now.Format("04:05.0"), i, ca)
		}
	}
	// Beyond the crowd, only the CAs of the last moments and those in use may stay.
	w.replaced = slices.DeleteFunc(w.replaced, func(at time.Time) bool { return w.now.Sub(at) > simulatedRules.Settle+2*maxLag })
	if size := max(len(view.Bundles[0]), len(view.Bundles[1])); size > crowd+len(w.replicas)+len(w.replaced) {
		t.Fatalf("at %s the bundle has %d CAs", w.now.Format("04:05.0"), size)
	}
}

func newWorld(t *testing.T, seed uint64, lifetime time.Duration) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), lifetime: lifetime, dropped: map[string]time.Time{}}
	for range 2 + w.random.IntN(3) {
		w.replicas = append(w.replicas, &replica{})
	}
	w.mint()
	w.run(t, 10*time.Second, 0, false)
	return w
}

func TestNoFaultMakesAReplicaServeWhatIsNotTrusted(t *testing.T) {
	for seed := range uint64(90) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t, seed, 10000*time.Hour)
			w.losesLedger = seed%2 == 0
			w.run(t, 2*time.Minute, []int{8, 30, 90}[seed%3], true)
			w.run(t, time.Minute, 0, false)
			writes := w.writes
			w.run(t, 30*time.Second, 0, false)
			if w.writes != writes {
				t.Errorf("%d more writes after it should have settled", w.writes-writes)
			}
			if want := []CA{w.secret.CA}; !slices.Equal(w.bundles[0].value, want) || !slices.Equal(w.bundles[1].value, want) {
				t.Errorf("the bundles are %v, want %v", w.bundles, want)
			}
			if slices.ContainsFunc(w.replicas, func(r *replica) bool { return r.serving != w.secret }) {
				t.Error("not every replica serves the Secret's leaf")
			}
		})
	}
}

func TestNoReplicaServesPastExpiryThroughManyRenewals(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t, seed, time.Minute)
			if w.run(t, 5*time.Minute, 20, false); len(w.minted) < 7 {
				t.Errorf("only %d CAs were made", len(w.minted))
			}
		})
	}
}
