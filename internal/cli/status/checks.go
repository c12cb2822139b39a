package status

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"graft.sh/graft/internal/control/endpoints"
	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/trust"
)

// checkCertificates needs no key: the replicas put the leaf that they serve beside the ledger.
func (in *inspection) checkCertificates(ctx context.Context, c *Check) error {
	stored, ledger, err := state.ReadLedger(ctx, in.Client.CoreV1().ConfigMaps(in.Namespace), in.CAState)
	if err != nil {
		return err
	}
	offered, err := in.checkSecret(ctx, c, ledger)
	if err != nil {
		return err
	}
	chain := trust.ParseCertificates([]byte(stored.Data[trust.CertKey]))
	served := ledger.IssuerOf(chain, time.Now())
	if served == nil && offered != nil { // no replica has said yet
		chain, served = trust.ParseCertificates(offered.Chain()), &trust.Record{CA: offered.CA}
	}
	if served == nil {
		c.failf("NothingServed", "no replica is known to serve a certificate that is valid")
		return nil
	}
	leaf := chain[0]
	in.Leaf = &Certificate{trust.Fingerprint(leaf), leaf.NotAfter, true}
	c.notef("leaf %s expires in %s", trust.Short(in.Leaf.Fingerprint), duration.HumanDuration(time.Until(leaf.NotAfter)))
	for i := 0; ledger != nil && i < len(ledger.CAs); i++ {
		ca := ledger.CAs[i]
		in.CAs = append(in.CAs, Certificate{ca.Fingerprint, ca.NotAfter, ca.Fingerprint == served.Fingerprint})
		switch short := trust.Short(ca.Fingerprint); {
		case ca.Fingerprint == served.Fingerprint:
			c.notef("CA %s expires in %s", short, duration.HumanDuration(time.Until(ca.NotAfter)))
		case !ca.Served && ca.ReleasedAt.IsZero():
			c.notef("new CA %s is settling, and is not served yet", short)
		default:
			c.notef("older CA %s is trusted until the grace period ends", short)
		}
	}
	cas := []trust.CA{served.CA}
	if offered != nil {
		cas = append(cas, offered.CA)
	}
	for _, t := range in.targets {
		checkBundles(c, t, leaf, cas, ledger)
	}
	return nil
}

// checkSecret returns the pair that is to be served, or nil.
func (in *inspection) checkSecret(ctx context.Context, c *Check, ledger *trust.Ledger) (*trust.Pair, error) {
	secret, err := in.Client.CoreV1().Secrets(in.Namespace).Get(ctx, in.Secret, metav1.GetOptions{})
	if apierrors.IsForbidden(err) {
		c.notef("not checked: Secret %q, which you may not read", in.Secret)
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading Secret %q: %w", in.Secret, err)
	}
	pair, err := trust.ParsePair(secret.Data, time.Now())
	if err != nil {
		c.failf("UnusableSecret", "Secret %q is not usable: %v", in.Secret, err)
		return nil, nil
	}
	if ledger.IsRevoked(pair.CA.Fingerprint) {
		c.failf("Revoked", "the Secret's CA %s is revoked, so no new replica will serve it", trust.Short(pair.CA.Fingerprint))
	}
	for _, entry := range in.entries() {
		if host := trust.Lacks(pair.Certificate.Leaf, webhookconfig.Host(entry)); host != "" {
			c.failf("WrongName", "the leaf in Secret %q is not valid for %s, which the API server dials", in.Secret, host)
			return nil, nil
		}
	}
	return pair, nil
}

// checkBundles reports the first fault among the slots of a target, each of which must hold some CAs.
func checkBundles(c *Check, t *target.Target, leaf *x509.Certificate, cas []trust.CA, ledger *trust.Ledger) {
	if len(t.Slots) > 0 && t.Room(len(cas[0].PEM)) < 2 {
		c.failf("NoRoom", "%s has too many entries to hold a second CA, so the CA cannot be replaced; merge some", t.Ref)
	}
	for _, slot := range t.Slots {
		where := t.String()
		if slot.Name != "" {
			where = "entry " + slot.Name
		}
		bundle, host := slot.ClientConfig.CABundle, webhookconfig.Host(slot.Entry)
		view := trust.View{Bundles: [][]trust.CA{trust.ParseBundle(bundle)}}
		lacking := slices.IndexFunc(cas, func(ca trust.CA) bool { return !view.Trusts(ca.Fingerprint) })
		switch revoked := ledger.RevokedIn(bundle); {
		case revoked != "":
			c.failf("Revoked", "the caBundle of %s still holds the revoked CA %s", where, trust.Short(revoked))
		case lacking >= 0:
			c.failf("NotTrusted", "the caBundle of %s lacks CA %s", where, trust.Short(cas[lacking].Fingerprint))
		case trust.Lacks(leaf, host) != "":
			c.failf("WrongName", "the leaf is not valid for %s, which %s points to", host, where)
		default:
			continue
		}
		return
	}
}

func (in *inspection) checkReplicas(ctx context.Context, c *Check) error {
	for _, lack := range in.dryRun.forbidden {
		c.failf("NoPermission", "%s: %s", in.dryRun.answeredBy, lack)
	}
	if entries := in.entries(); len(entries) > 0 && entries[0].ClientConfig.URL != nil {
		c.notef("reached by URL, at %s; there are no endpoints to count", webhookconfig.Host(entries[0]))
		return nil
	}
	service, err := in.Client.CoreV1().Services(in.Namespace).Get(ctx, in.Service, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		c.failf("NoService", "there is no Service %q in %s", in.Service, in.Namespace)
		return nil
	} else if err != nil {
		return err
	}
	all, err := endpoints.List(ctx, in.Client, in.Namespace, in.Service)
	if err != nil {
		return err
	}
	if len(all) == 0 && service.Spec.Type == corev1.ServiceTypeExternalName {
		c.notef("reached by the external name %s; there are no endpoints to count", service.Spec.ExternalName)
		return nil
	}
	in.hasEndpointsToCount = true
	for _, endpoint := range all {
		if leaving := endpoint.Conditions.Terminating; leaving == nil || !*leaving {
			in.Replicas = append(in.Replicas, Replica{endpoints.Name(endpoint), endpoints.IsReady(endpoint)})
		}
	}
	slices.SortFunc(in.Replicas, func(a, b Replica) int { return strings.Compare(a.Name, b.Name) })
	if in.readyReplicas() == 0 {
		c.failf("NoEndpoints", "no replica is ready; see kubectl -n %s describe pods", in.Namespace)
	} else {
		c.notef("%d of %d ready", in.readyReplicas(), len(in.Replicas))
	}
	for _, replica := range in.Replicas {
		if !replica.Ready {
			c.failf("NotReady", "%s is not ready%s", replica.Name, in.askWhyUnready(ctx, replica.Name))
		}
	}
	return nil
}

func (in *inspection) readyReplicas() (ready int) {
	for _, replica := range in.Replicas {
		if replica.Ready {
			ready++
		}
	}
	return ready
}

// askWhyUnready reads a Pod's /readyz through the API server's proxy. The user may lack the
// permission, or the port may be blocked. The answer is only extra detail, so any failure gives "".
func (in *inspection) askWhyUnready(ctx context.Context, name string) string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	pods := in.Client.CoreV1().Pods(in.Namespace)
	pod, err := pods.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return ""
	}
	for _, port := range pod.Spec.Containers[0].Ports {
		// These are the names in Graft's manifests and in kubebuilder's. A manager's own probes give
		// a reason only at the path of the single check.
		path, isProbe := map[string]string{"probes": "readyz", "health": "readyz/readyz"}[port.Name]
		if !isProbe {
			continue
		}
		body, err := pods.ProxyGet("http", name, strconv.Itoa(int(port.ContainerPort)), path, nil).DoRaw(ctx)
		if (apierrors.IsServiceUnavailable(err) || apierrors.IsInternalError(err)) && len(body) > 0 && body[0] != '{' {
			reasons := strings.TrimPrefix(strings.TrimSpace(string(body)), "internal server error: ")
			return ": " + strings.ReplaceAll(reasons, "\n", "; ")
		}
	}
	return ""
}
