package certs

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"

	"graft.sh/graft/internal/control/target"
)

// The defaults of [Options].
const (
	DefaultCALifetime   = 10 * DefaultCertLifetime
	DefaultCertLifetime = 365 * 24 * time.Hour
	DefaultSettle       = 30 * time.Second
	DefaultGrace        = time.Hour

	// Certificates count in whole seconds, and a renewal must fit in a part of one life.
	minLifetime = 5 * time.Second
)

// Options configure a [Keeper].
type Options struct {
	// Namespace holds the Service, the Secret and the state. Required.
	Namespace string
	// Service is the Service in front of the replicas. Required.
	Service string
	// Names are the hosts that API servers dial. The default is the Service's.
	// The leaf also carries every other name that the entries point to.
	Names []string
	// MutatingConfigurations and ValidatingConfigurations name the webhook
	// configurations whose caBundle is kept. They need not exist.
	MutatingConfigurations, ValidatingConfigurations []string
	// CRDs name the CustomResourceDefinitions whose conversion webhook gets the
	// caBundle too, such as "widgets.example.com". They need not exist.
	CRDs []string
	// APIServices likewise name aggregated APIs, such as "v1.stats.example.com".
	APIServices []string
	// ClientAuth makes the leaf fit to be a client certificate too.
	ClientAuth bool

	// Secret defaults to Service + "-tls". A usable certificate that is in it already is adopted.
	Secret string
	// State is the ConfigMap that records the CAs. It defaults to Service + "-state-ca".
	State string
	// External follows a Secret that someone else keeps, and never writes it.
	External bool

	// CALifetime and CertLifetime default to ten years and one year.
	CALifetime, CertLifetime time.Duration
	// Settle is how long a new CA is in the bundle before its leaf is served. It
	// defaults to 30 seconds, or a sixth of CertLifetime if that is less.
	Settle time.Duration
	// Grace is how long an old CA stays in the bundle after its successor has
	// settled. It defaults to an hour, or CertLifetime if that is less.
	Grace time.Duration

	// TargetChanged, if set, is called whenever a target may have changed. It is for a program that
	// writes its own entries, and must not block.
	TargetChanged func()
	// Events, if set, is told of rotations and repairs.
	Events events.EventRecorder
	// Logger defaults to the manager's.
	Logger logr.Logger
	// Clock decides what has settled and what has expired. It defaults to the real one;
	// a test may give its own.
	Clock clock.PassiveClock
}

// Validate reports options that cannot work. [New] calls it.
func (o Options) Validate() error {
	o = o.WithDefaults()
	for _, ref := range o.targets() {
		if err := checkName(ref); err != nil {
			return err
		}
	}
	switch {
	case o.Namespace == "" || o.Service == "":
		return errors.New("a namespace and a Service are required")
	case o.Settle < 0 || o.Grace < 0:
		return errors.New("the settle time and the grace period cannot be negative")
	case o.External:
		return nil
	case o.CertLifetime < minLifetime:
		return fmt.Errorf("the certificate lifetime (%s) must be at least %s", o.CertLifetime, minLifetime)
	case o.CALifetime < o.CertLifetime:
		return fmt.Errorf("the CA lifetime (%s) must be at least the certificate lifetime (%s)", o.CALifetime, o.CertLifetime)
	case o.Settle > o.CertLifetime/2:
		return fmt.Errorf("the settle time (%s) must be at most half the certificate lifetime (%s), "+
			"or the old certificate expires while the new CA settles", o.Settle, o.CertLifetime)
	}
	for _, name := range o.Names {
		if net.ParseIP(name) != nil {
			return fmt.Errorf("certificates are issued for DNS names only, and %s is an IP address; "+
				"use a name, or external certificates", name)
		}
	}
	return nil
}

func checkName(ref target.Ref) error {
	switch {
	case len(validation.IsDNS1123Subdomain(ref.Name)) > 0:
		return fmt.Errorf("%s: no object can have that name", ref)
	case ref.Kind == target.CRD && !strings.Contains(ref.Name, "."):
		return fmt.Errorf("%s: give the whole name, which is PLURAL.GROUP", ref)
	case ref.Kind == target.APIService && !strings.Contains(ref.Name, "."):
		return fmt.Errorf("%s: give the whole name, which is VERSION.GROUP", ref)
	default:
		return nil
	}
}

// WithDefaults returns the options that a Keeper would run with.
func (o Options) WithDefaults() Options {
	if len(o.Names) == 0 {
		o.Names = []string{o.Service + "." + o.Namespace + ".svc"}
	}
	if o.Clock == nil {
		o.Clock = clock.RealClock{}
	}
	o.Secret = cmp.Or(o.Secret, o.Service+"-tls")
	o.State = cmp.Or(o.State, o.Service+"-state-ca")
	o.CALifetime = cmp.Or(o.CALifetime, DefaultCALifetime)
	o.CertLifetime = cmp.Or(o.CertLifetime, min(DefaultCertLifetime, o.CALifetime))
	o.Settle = cmp.Or(o.Settle, min(DefaultSettle, o.CertLifetime/6))
	o.Grace = cmp.Or(o.Grace, min(DefaultGrace, o.CertLifetime))
	return o
}

// lookahead is how long before its expiry a certificate is renewed. The old one
// must outlast a short outage, and then the settle time.
func (o Options) lookahead() time.Duration { return max(o.CertLifetime/3, o.Settle+o.CertLifetime/6) }

// tick is how often a Keeper looks at the time.
func (o Options) tick() time.Duration {
	return min(max(o.Settle/8, 10*time.Millisecond), 500*time.Millisecond)
}

// foreignLookahead is lookahead for an adopted leaf, whose life may be far shorter than CertLifetime.
// It is less than the third at which cert-manager renews, so that an issuer still at work goes first.
func (o Options) foreignLookahead(leaf *x509.Certificate) time.Duration {
	return min(o.lookahead(), max(leaf.NotAfter.Sub(leaf.NotBefore)/6, 2*o.Settle))
}

func (o Options) usages() []x509.ExtKeyUsage {
	if o.ClientAuth {
		return []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	}
	return []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
}

// lacksUsage reports whether a leaf must be reissued to serve as a client certificate.
func (o Options) lacksUsage(leaf *x509.Certificate) bool {
	usages := leaf.ExtKeyUsage
	isFit := len(usages) == 0 || slices.Contains(usages, x509.ExtKeyUsageAny) || slices.Contains(usages, x509.ExtKeyUsageClientAuth)
	return o.ClientAuth && !o.External && !isFit
}

func (o Options) targets() (refs []target.Ref) {
	add := func(kind target.Kind, names []string) {
		for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
			refs = append(refs, target.Ref{Kind: kind, Name: name})
		}
	}
	add(target.Mutating, o.MutatingConfigurations)
	add(target.Validating, o.ValidatingConfigurations)
	add(target.CRD, o.CRDs)
	add(target.APIService, o.APIServices)
	return refs
}
