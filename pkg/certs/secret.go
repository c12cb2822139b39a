package certs

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"graft.sh/graft/internal/trust"
)

// A storedSecret is the Secret as it was read.
type storedSecret struct {
	// object is nil if there is none.
	object *corev1.Secret
	// pair is nil if the Secret is not fit to serve. Then unusable says why.
	pair     *trust.Pair
	unusable error
	// startsAt is when the next of its certificates becomes valid, if one is not yet.
	startsAt time.Time
	// caCannotSign is set if the rotator could not use the CA's key.
	caCannotSign bool
	// caName is empty unless cert-controller made the CA.
	caName string
}

// isForeign reports whether the Secret holds a usable certificate from another tool, such as
// cert-manager. It is served until it nears its end, and then replaced with one of the Keeper's.
func (s storedSecret) isForeign() bool { return s.pair != nil && s.caName == "" }

func inspectSecret(secret *corev1.Secret, names []string, now time.Time) storedSecret {
	s := storedSecret{object: secret, caName: mintedName(secret.Data[trust.CACertKey])}
	s.pair, s.unusable = trust.ParsePair(secret.Data, now)
	if s.pair != nil {
		if name := trust.Lacks(s.pair.Certificate.Leaf, names...); name != "" {
			s.pair, s.unusable = nil, fmt.Errorf("tls.crt is not valid for %s", name)
		}
	}
	for _, certificate := range trust.ParseCertificates(slices.Concat(secret.Data[trust.CertKey], secret.Data[trust.CACertKey])) {
		if start := certificate.NotBefore; now.Before(start) && (s.startsAt.IsZero() || start.Before(s.startsAt)) {
			s.startsAt = start
		}
	}
	_, err := readCA(secret.Data)
	s.caCannotSign = err != nil
	return s
}

// version is empty if there is no Secret.
func (s storedSecret) version() string {
	if s.object == nil {
		return ""
	}
	return s.object.ResourceVersion
}

// A secretFault is something wrong with the Secret that the rotator does not mend.
type secretFault struct {
	cause string
	newCA bool
}

// secretFault returns nil if the Secret is sound, or is the rotator's or its owner's affair.
func (o Options) secretFault(r *reading, now time.Time) *secretFault {
	secret, pair := r.secret, r.secret.pair
	switch {
	case o.External:
		return nil
	case secret.object == nil:
		return &secretFault{cause: "it did not exist"}
	case pair == nil && !secret.startsAt.IsZero():
		// The rotator checks dates only at the end of its lookahead, so it misses this.
		return &secretFault{cause: secret.unusable.Error()}
	case pair == nil && now.Sub(r.secretSince) > o.rotatorPatience():
		return &secretFault{cause: secret.unusable.Error()}
	case pair == nil:
		return nil // the rotator gets the first try
	case r.view.Ledger.IsRevoked(pair.CA.Fingerprint):
		return &secretFault{cause: "its CA was revoked", newCA: true}
	case !pair.InDate(now):
		return &secretFault{cause: "the clock has left its certificate's dates"}
	case secret.isForeign():
		if pair.NotAfter.Sub(now) < o.foreignLookahead(pair.Certificate.Leaf) {
			return &secretFault{cause: "its adopted certificate was near its end"}
		}
	case secret.caCannotSign:
		return &secretFault{cause: "its CA's key cannot sign", newCA: true}
	case pair.NotAfter.Sub(now) < o.lookahead()-o.checkInterval()-o.rotatorPatience():
		// Either the rotator is stuck, or another replica has renewed it and this one's
		// watch lags. The fresh reading that comes before any write tells which.
		return &secretFault{cause: "its renewal was overdue"}
	}
	if name := trust.Lacks(pair.Certificate.Leaf, r.names...); name != "" {
		return &secretFault{cause: "its certificate lacked the name " + name}
	}
	if o.lacksUsage(pair.Certificate.Leaf) {
		return &secretFault{cause: "its certificate was not for clients"}
	}
	return nil
}

func (k *Keeper) repairSecret(ctx context.Context, r *reading, now time.Time) (err error) {
	fault := k.options.secretFault(r, now)
	switch {
	case fault == nil:
		return nil
	case r.secret.object == nil:
		err = k.cluster.createSecret(ctx)
	default:
		err = k.cluster.reissue(ctx, r.secret.object, order{names: r.names, caName: r.caName, newCA: fault.newCA})
	}
	if err != nil {
		return fmt.Errorf("writing Secret %q: %w", k.options.Secret, err)
	}
	if r.view.Ledger != nil { // on a first install nothing was broken
		k.metrics.repairs.WithLabelValues("secret").Inc()
		k.report(ctx, r, corev1.EventTypeWarning, "SecretRepaired", "Rewrote the Secret: %s", fault.cause)
	}
	k.poke()
	return nil
}
