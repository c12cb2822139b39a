package certs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clocktesting "k8s.io/utils/clock/testing"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/trust"
)

var testOptions = Options{Namespace: "n", Service: "s", MutatingConfigurations: []string{"c"}}

// A stub is a cluster with a Secret, a ledger and no webhook configuration. Once it is
// stalled it answers nothing.
type stub struct {
	cluster
	options Options
	secret  atomic.Pointer[corev1.Secret]
	ledger  atomic.Pointer[trust.Ledger]
	state   atomic.Pointer[corev1.ConfigMap]
	stalled atomic.Bool
}

func (*stub) Err() error         { return nil }
func (*stub) MayBeReady() bool   { return false }
func (*stub) IncludesThis() bool { return true }

func (*stub) Serving(context.Context, []trust.CA, time.Time) ([]string, bool) { return nil, false }

func (s *stub) readTarget(ctx context.Context, _ target.Ref) (*target.Target, error) {
	if s.stalled.Load() {
		<-ctx.Done()
	}
	return nil, ctx.Err()
}

func (s *stub) readLedger(context.Context) (*corev1.ConfigMap, *trust.Ledger, error) {
	return cmp.Or(s.state.Load(), &corev1.ConfigMap{}), s.ledger.Load(), nil
}

func (s *stub) writeLedger(_ context.Context, over *corev1.ConfigMap, ledger *trust.Ledger) error {
	s.state.Store(over)
	s.ledger.Store(ledger)
	return nil
}

func (s *stub) readSecret(context.Context) (storedSecret, error) {
	return inspectSecret(s.secret.Load(), s.options.Names, time.Now()), nil
}

// minted returns a Secret that was made at a time.
func minted(t *testing.T, o Options, at time.Time, names ...string) *corev1.Secret {
	o = o.WithDefaults()
	o.Clock = clocktesting.NewFakePassiveClock(at)
	secret := &corev1.Secret{}
	if err := o.mint(secret, order{names: append(names, o.Names...), caName: trust.CAName}); err != nil {
		t.Fatal(err)
	}
	return secret
}

// runKeeper runs a Keeper on the clock of a synctest bubble.
func runKeeper(t *testing.T, o Options, secret *corev1.Secret) (*Keeper, *stub) {
	s, steps := &stub{options: o.WithDefaults()}, loop.New()
	s.secret.Store(secret)
	k := newKeeper(s.options, s, s, steps.Poke)
	go k.run(t.Context(), steps)
	synctest.Wait()
	return k, s
}

func TestASettledLeafIsServedWhileTheAPIServerIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := testOptions
		o.Settle = 4 * time.Second
		k, api := runKeeper(t, o, minted(t, o, time.Now()))
		old := k.serving.Load()
		api.secret.Store(minted(t, o, time.Now()))
		k.poke()
		time.Sleep(o.Settle - time.Second)
		if err := k.Ready(); err != nil || k.serving.Load() != old {
			t.Fatalf("before the settle time it has switched, or is not ready: %v", err)
		}
		api.stalled.Store(true)
		k.poke()
		time.Sleep(2 * time.Second)
		if k.serving.Load() == old {
			t.Error("the switch waits for the API server")
		}
	})
}

func TestAnExternalCertificateIsServedFromItsFirstDay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := testOptions
		o.External = true
		k, _ := runKeeper(t, o, minted(t, o, time.Now().Add(backdate+time.Minute)))
		if err := k.Ready(); err == nil || !strings.Contains(err.Error(), "not yet valid") {
			t.Errorf("before its first day readiness gives %v", err)
		}
		time.Sleep(time.Minute + time.Second)
		if err := k.Ready(); err != nil {
			t.Error(err)
		}
	})
}

func TestWhichSecretsTheKeeperMendsItself(t *testing.T) {
	o, now := testOptions.WithDefaults(), time.Now()
	sound, keyless := minted(t, o, now), minted(t, o, now)
	delete(keyless.Data, trust.CAKeyKey)
	renewalDue := o.CertLifetime - o.lookahead()
	for name, c := range map[string]struct {
		secret         *corev1.Secret
		after          time.Duration
		entryName      string
		revoked, newCA bool
		want           string
	}{
		"a sound one is left alone":             {secret: sound},
		"an empty one":                          {secret: &corev1.Secret{}, want: "no tls.crt"},
		"a renewal waits":                       {secret: sound, after: renewalDue - 2*time.Second},
		"until it is due":                       {secret: sound, after: renewalDue + time.Second, want: "was due"},
		"one that has expired":                  {secret: sound, after: 2 * o.CertLifetime, want: "the clock has left"},
		"one from the future":                   {secret: minted(t, o, now.Add(24*time.Hour)), want: "not yet valid"},
		"one that lacks the name of an entry":   {secret: sound, entryName: "other.example", want: "lacked the name other.example"},
		"a CA with no key costs the CA":         {secret: keyless, want: "cannot sign", newCA: true},
		"a CA that is revoked costs the CA too": {secret: sound, revoked: true, want: "revoked", newCA: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := &reading{secret: inspectSecret(c.secret, o.Names, now), names: []string{cmp.Or(c.entryName, o.Names[0])}}
			if c.revoked {
				r.view.Ledger = &trust.Ledger{Revoked: []string{r.secret.pair.CA.Fingerprint}}
			}
			fault := o.secretFault(r, now.Add(c.after))
			if (fault == nil) != (c.want == "") || (fault != nil && (!strings.Contains(fault.cause, c.want) || fault.newCA != c.newCA)) {
				t.Errorf("the fault is %+v, want %q", fault, c.want)
			}
			external := o
			external.External = true
			if fault := external.secretFault(r, now.Add(c.after)); fault != nil {
				t.Errorf("an external Secret would be written: %+v", fault)
			}
		})
	}
}

func TestANewLeafKeepsTheNamesOfAnotherRolloutOnce(t *testing.T) {
	old := minted(t, testOptions, time.Now(), "theirs.example")
	if got := namesAfter(old, []string{"ours.example"}); !slices.Equal(got, []string{"ours.example", "theirs.example", "s.n.svc"}) {
		t.Errorf("in a rollout the names are %v", got)
	}
	if got := namesAfter(old, []string{"s.n.svc"}); !slices.Equal(got, []string{"s.n.svc"}) {
		t.Errorf("at a renewal the names are %v", got)
	}
}

func TestAWipedBundleCostsReadinessOnlyIfItCannotBeRepaired(t *testing.T) {
	ca, forbidden := trust.CA{Fingerprint: "a"}, apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no"))
	known, wiped, whole := &trust.Ledger{CAs: []trust.Record{{CA: ca}}}, [][]trust.CA{nil}, [][]trust.CA{{ca}}
	for name, c := range map[string]struct {
		view    trust.View
		failure error
		want    bool
	}{
		"it is being repaired":           {trust.View{Bundles: wiped, Ledger: known}, nil, false},
		"the API server is away":         {trust.View{Bundles: wiped, Ledger: known}, context.DeadlineExceeded, false},
		"the ledger is lost too":         {trust.View{Bundles: wiped}, nil, false},
		"the repair is forbidden":        {trust.View{Blocked: wiped, Ledger: known}, forbidden, true},
		"so is a new ledger":             {trust.View{Bundles: wiped}, forbidden, true},
		"another target still works":     {trust.View{Blocked: wiped, Bundles: whole, Ledger: known}, forbidden, false},
		"a blocked one still has the CA": {trust.View{Blocked: whole, Ledger: known}, forbidden, false},
		"the ledger has dropped the CA":  {trust.View{Bundles: wiped, Ledger: &trust.Ledger{}}, nil, true},
		"it needs no repair":             {trust.View{Bundles: whole, Ledger: known}, forbidden, false},
	} {
		if got := staysUntrusted(&c.view, ca.Fingerprint, c.failure); got != c.want {
			t.Errorf("when %s, got %t", name, got)
		}
	}
}

func TestAnotherToolsCertificateIsLeftAloneUntilNearItsEnd(t *testing.T) {
	o, now := testOptions.WithDefaults(), time.Now()
	const day = 24 * time.Hour
	certManager := rig.CertManagerPair(t, o.Names[0], now.Add(90*day))
	for name, c := range map[string]struct {
		data       map[string][]byte
		after      time.Duration
		clientAuth bool
		want       string
	}{
		"cert-controller's":                    {data: rig.CertControllerPair(t, "widget-ca", o.Names[0])},
		"kube-webhook-certgen's":               {data: rig.CertgenPair(t, o.Names[0])},
		"cert-manager's":                       {data: certManager},
		"when cert-manager would renew it":     {data: certManager, after: 61 * day},
		"when cert-manager has evidently gone": {data: certManager, after: 76 * day, want: "near its end"},
		"with no usages it is for clients too": {data: certManager, clientAuth: true},
		"one that is for servers alone":        {data: rig.CertControllerPair(t, "widget-ca", o.Names[0]), clientAuth: true, want: "not for clients"},
	} {
		o.ClientAuth = c.clientAuth
		r := &reading{secret: inspectSecret(&corev1.Secret{Data: c.data}, o.Names, now), names: o.Names}
		fault := o.secretFault(r, now.Add(c.after))
		if r.secret.pair == nil || (fault == nil) != (c.want == "") || (fault != nil && !strings.Contains(fault.cause, c.want)) {
			t.Errorf("%s: the fault is %+v, want %q; %v", name, fault, c.want, r.secret.unusable)
		}
	}
}

func TestTheSameLeafMovesToARenewedRoot(t *testing.T) {
	for name, renew := range map[string]func(ending, renewed []byte) (first, then []byte){
		"both are there from the start": func(ending, renewed []byte) (_, _ []byte) {
			return slices.Concat(ending, renewed), slices.Concat(ending, renewed)
		},
		"the renewal is added":    func(ending, renewed []byte) (_, _ []byte) { return ending, slices.Concat(ending, renewed) },
		"the renewal replaces it": func(ending, renewed []byte) (_, _ []byte) { return ending, renewed },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o, company := testOptions, rig.NewCompanyCA(t)
				o.External = true
				first, then := renew(company.RootUntil(time.Now().Add(100*time.Second)), company.PEM)
				secret := &corev1.Secret{Data: company.Issue("s.n.svc", time.Now().Add(time.Hour))}
				secret.Data[trust.CACertKey] = first
				k, api := runKeeper(t, o, secret.DeepCopy())
				secret.Data[trust.CACertKey] = then
				api.secret.Store(secret)
				k.poke()
				for second := range 120 {
					if time.Sleep(time.Second); k.Ready() != nil {
						t.Fatalf("at second %d: %v", second, k.Ready())
					}
				}
			})
		})
	}
}

func TestOptionsNameATargetThatCannotExist(t *testing.T) {
	for want, o := range map[string]Options{
		"PLURAL.GROUP":                 {CRDs: []string{"widgets"}},
		"VERSION.GROUP":                {APIServices: []string{"stats"}},
		"no object can have that name": {MutatingConfigurations: []string{""}},
	} {
		o.Namespace, o.Service = "n", "s"
		if err := o.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAWebhookThatRefusesOrHangsBlocksOnlyWhatItCanSee(t *testing.T) {
	for _, err := range []error{apierrors.NewBadRequest("denied"), apierrors.NewInternalError(errors.New("down")), context.DeadlineExceeded} {
		if !blocks(target.CRD, err) || !blocks(target.APIService, err) || blocks(target.Mutating, err) {
			t.Errorf("it is wrong for %v", err)
		}
	}
	if blocks(target.CRD, nil) || blocks(target.CRD, apierrors.NewConflict(schema.GroupResource{}, "", errors.New("lost"))) {
		t.Error("a success, or a lost race, blocks")
	}
}
