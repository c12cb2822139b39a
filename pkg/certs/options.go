package certs

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"

	"graft.sh/graft/internal/control/webhookconfig"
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

	// Secret defaults to Service + "-tls".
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
	o = o.withDefaults()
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

func (o Options) withDefaults() Options {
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
// must outlast the wait for the next check, and then the settle time.
func (o Options) lookahead() time.Duration { return max(o.CertLifetime/3, o.Settle+o.CertLifetime/6) }

// checkInterval is how often the rotator looks at the dates.
func (o Options) checkInterval() time.Duration { return min(o.CertLifetime/24, time.Minute) }

// rotatorPatience is how long the rotator has to do its work before the Keeper steps in.
// The rotator goes by a cache and a timer of its own, which an outage can stall for a minute.
func (o Options) rotatorPatience() time.Duration { return min(o.CertLifetime/24, 5*time.Second) }

func (o Options) configurations() []webhookconfig.Ref {
	var refs []webhookconfig.Ref
	for _, name := range o.MutatingConfigurations {
		refs = append(refs, webhookconfig.Ref{Kind: webhookconfig.Mutating, Name: name})
	}
	for _, name := range o.ValidatingConfigurations {
		refs = append(refs, webhookconfig.Ref{Kind: webhookconfig.Validating, Name: name})
	}
	return refs
}
