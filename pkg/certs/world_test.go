//go:build !race

package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clocktesting "k8s.io/utils/clock/testing"

	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/trust"
)

// A world runs real Keepers against a model of the API server, on a clock of its own.
// A Keeper is stopped before each read and write, and any other may go next. So every
// interleaving can happen, and so can a crash between any two writes.
//
// Its certificates are only names and dates.
type world struct {
	*clocktesting.FakePassiveClock
	options Options
	random  *rand.Rand

	secret      versioned[*trust.Pair] // nil if it is emptied
	ledger      versioned[*trust.Ledger]
	annotations map[string]string
	// bundles has one target of each kind that exists.
	bundles map[target.Kind]*versioned[[]trust.CA]
	// unwritable and unreadable are the targets that RBAC keeps the replicas from, if any.
	unwritable, unreadable target.Kind
	// padding fills a target, until it has room for only so many CAs.
	padding string
	room    int
	// stranger is the CA of a ready replica that runs no Keeper, if there is one.
	stranger string
	replicas []*replica
	// maxLag is how late a watch can be.
	maxLag time.Duration

	minted []*trust.Pair
	// replacedAt is when the Secret lately got another CA.
	replacedAt []time.Time
	writes     int
}

const (
	tick            = 100 * time.Millisecond
	simulatedSettle = 5 * time.Second
)

func newWorld(t *testing.T, seed uint64, lifetime time.Duration) *world {
	w := &world{
		FakePassiveClock: clocktesting.NewFakePassiveClock(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)),
		random:           rand.New(rand.NewPCG(seed, 0)),
		bundles:          map[target.Kind]*versioned[[]trust.CA]{target.Mutating: {}, target.Validating: {}, target.CRD: {}, target.APIService: {}},
		maxLag:           4 * time.Second,
	}
	w.options = Options{
		Namespace: "n", Service: "s", MutatingConfigurations: []string{"c"}, ValidatingConfigurations: []string{"c"},
		CRDs: []string{"c.example"}, APIServices: []string{"v1.example"},
		CertLifetime: lifetime, Settle: simulatedSettle, Grace: 20 * time.Second, Clock: w,
	}.WithDefaults()
	for range 2 + w.random.IntN(3) {
		w.replicas = append(w.replicas, w.start())
	}
	t.Cleanup(func() {
		for _, r := range w.replicas {
			r.kill()
		}
	})
	w.mint()
	return w
}

type versioned[T any] struct {
	value   T
	version int
}

func (v *versioned[T]) set(value T) { v.value, v.version = value, v.version+1 }

func (v *versioned[T]) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{ResourceVersion: strconv.Itoa(v.version)}
}

// mint gives the Secret a new CA and leaf.
func (w *world) mint() {
	id, end := fmt.Sprintf("%04d", len(w.minted)), w.Now().Add(w.options.CertLifetime)
	pair := &trust.Pair{
		Leaf:        trust.Leaf{Fingerprint: id, NotBefore: w.Now(), NotAfter: end, CA: trust.CA{Fingerprint: id, NotAfter: end, PEM: id + "\n"}},
		Certificate: tls.Certificate{Leaf: &x509.Certificate{DNSNames: w.options.Names}},
	}
	w.minted = append(w.minted, pair)
	w.replaceSecret(pair)
}

func (w *world) replaceSecret(pair *trust.Pair) {
	w.secret.set(pair)
	w.replacedAt = append(w.replacedAt, w.Now())
	w.changed()
}

// changed has each replica's watch report a change, one time in three with a lag.
func (w *world) changed() {
	for _, r := range w.replicas {
		var lag time.Duration
		if w.random.IntN(3) == 0 {
			lag = time.Duration(w.random.Int64N(int64(w.maxLag)))
		}
		if !r.deaf {
			r.events = append(r.events, w.Now().Add(lag))
		}
	}
}

// A replica is a Keeper, and its view of the world as a cluster and as peers.
type replica struct {
	*world
	keeper *Keeper
	// step lets the Keeper make one request, and kill ends it where it stands.
	step  func() (struct{}, bool)
	kill  func()
	yield func(struct{}) bool

	poked bool
	// deaf is set if its watch reports nothing.
	deaf bool
	// events are when the watch will report each change.
	events []time.Time
	// idleAt is when it last found nothing due. Like a real one, it asks once a tick.
	idleAt time.Time
}

func (w *world) start() *replica {
	r := &replica{world: w, poked: true}
	r.keeper = newKeeper(w.options, r, r, func() { r.poked = true })
	r.step, r.kill = iter.Pull(func(yield func(struct{}) bool) {
		for r.yield = yield; r.await() == nil; {
			if r.hasWork() && r.keeper.sync(context.Background()) != nil {
				r.poked = true
			}
		}
	})
	return r
}

// hasWork stands in for the loop and the watches.
func (r *replica) hasWork() bool {
	pending := len(r.events)
	r.events = slices.DeleteFunc(r.events, func(at time.Time) bool { return !at.After(r.Now()) })
	if r.poked || len(r.events) < pending || (!r.idleAt.Equal(r.Now()) && r.keeper.due()) {
		r.poked = false
		return true
	}
	r.idleAt = r.Now()
	return false
}

// await waits for the replica's next turn.
func (r *replica) await() error {
	if !r.yield(struct{}{}) {
		return errors.New("killed")
	}
	return nil
}

// write makes a change in the replica's next turn, unless the object has changed since it was read.
func write[T any](r *replica, object *versioned[T], read metav1.ObjectMeta, change func()) error {
	if err := r.await(); err != nil {
		return err
	}
	if object.meta().ResourceVersion != read.ResourceVersion {
		return apierrors.NewConflict(schema.GroupResource{}, "", errors.New("it has changed"))
	}
	change()
	r.writes++
	r.changed()
	return nil
}

func (*replica) Err() error         { return nil }
func (*replica) IncludesThis() bool { return true }

func (r *replica) MayBeReady() bool {
	return slices.ContainsFunc(r.replicas, func(other *replica) bool { return other != r && other.keeper.serving.Load() != nil })
}

func (r *replica) Serving(context.Context, []trust.CA, time.Time) ([]string, bool) {
	return []string{r.stranger}, false // other Keepers are taken to be out of reach, as under a NetworkPolicy
}

const everyKind target.Kind = "*"

var errForbidden = apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("RBAC"))

func (r *replica) readTarget(_ context.Context, ref target.Ref) (*target.Target, error) {
	err := r.await()
	bundle, exists := r.bundles[ref.Kind]
	switch {
	case ref.Kind == r.unreadable || r.unreadable == everyKind:
		return nil, errForbidden
	case !exists:
		return nil, err
	}
	return &target.Target{
		Ref: ref, ResourceVersion: bundle.meta().ResourceVersion, Bundles: [][]trust.CA{bundle.value},
		Slots: []target.Slot{{Entry: webhookconfig.Entry{Name: r.padding}}},
	}, err
}

func (r *replica) readLedger(context.Context) (*corev1.ConfigMap, *trust.Ledger, error) {
	err := r.await()
	meta := r.ledger.meta()
	meta.Annotations = r.annotations
	return &corev1.ConfigMap{ObjectMeta: meta}, r.ledger.value, err
}

func (r *replica) readSecret(context.Context) (storedSecret, error) {
	err := r.await()
	secret := storedSecret{object: &corev1.Secret{ObjectMeta: r.secret.meta()}, pair: r.secret.value, caName: trust.CAName}
	if secret.pair == nil {
		secret.unusable = errors.New("it is empty")
	}
	return secret, err
}

func (r *replica) writeBundle(_ context.Context, to *target.Target, bundle []byte, dryRun bool) error {
	switch {
	case to.Kind == r.unwritable || r.unwritable == everyKind:
		return errForbidden
	case dryRun:
		return nil
	case r.room > 0 && bytes.Count(bundle, []byte("\n")) > r.room:
		return errors.New("etcdserver: request is too large")
	}
	var cas []trust.CA
	for id := range strings.FieldsSeq(string(bundle)) {
		i, _ := strconv.Atoi(id)
		cas = append(cas, r.minted[i].CA)
	}
	return write(r, r.bundles[to.Kind], metav1.ObjectMeta{ResourceVersion: to.ResourceVersion}, func() { r.bundles[to.Kind].set(cas) })
}

func (r *replica) writeLedger(_ context.Context, over *corev1.ConfigMap, ledger *trust.Ledger) error {
	return write(r, &r.ledger, over.ObjectMeta, func() {
		r.ledger.set(ledger)
		r.annotations = over.Annotations
	})
}

func (r *replica) reissue(_ context.Context, over *corev1.Secret, _ order) error {
	return write(r, &r.secret, over.ObjectMeta, r.mint)
}
