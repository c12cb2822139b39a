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
	// caCannotSign is set if the CA's key cannot be used.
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

// A secretFault is a reason to write the Secret.
type secretFault struct {
	cause string
	newCA bool
	// isRoutine is set if nothing is broken.
	isRoutine bool
}

// secretFault returns nil if the Secret is sound, or is its owner's affair.
func (o Options) secretFault(r *reading, now time.Time) *secretFault {
	secret, pair := r.secret, r.secret.pair
	switch {
	case o.External:
		return nil
	case secret.object == nil:
		return &secretFault{cause: "it did not exist", isRoutine: r.view.Ledger == nil}
	case pair == nil: // graft rotate asks by emptying it
		return &secretFault{cause: secret.unusable.Error(), isRoutine: len(secret.object.Data[trust.CertKey]) == 0}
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
	case pair.NotAfter.Sub(now) < o.lookahead():
		return &secretFault{cause: "its renewal was due", isRoutine: true}
	}
	if name := trust.Lacks(pair.Certificate.Leaf, r.names...); name != "" {
		return &secretFault{cause: "its certificate lacked the name " + name}
	}
	if o.lacksUsage(pair.Certificate.Leaf) {
		return &secretFault{cause: "its certificate was not for clients"}
	}
	return nil
}

func (k *Keeper) keepSecret(ctx context.Context, r *reading, now time.Time) error {
	fault := k.options.secretFault(r, now)
	if fault == nil {
		return nil
	}
	if !fault.isRoutine && k.repairs.TokensAt(now) < 1 {
		return fmt.Errorf("another writer, or a replica with a wrong clock, keeps spoiling Secret %q: %s", k.options.Secret, fault.cause)
	}
	if err := k.cluster.reissue(ctx, r.secret.object, order{names: r.names, caName: r.caName, newCA: fault.newCA}); err != nil {
		return fmt.Errorf("writing Secret %q: %w", k.options.Secret, err)
	}
	if !fault.isRoutine {
		k.repairs.AllowN(now, 1)
		k.metrics.repairs.WithLabelValues("secret").Inc()
		k.report(ctx, r, corev1.EventTypeWarning, "SecretRepaired", "Rewrote the Secret: %s", fault.cause)
	}
	k.poke()
	return nil
}
