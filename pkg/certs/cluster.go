package certs

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"graft.sh/graft/internal/control/endpoints"
	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/trust"
)

// A cluster is all the I/O that a Keeper's decisions rest on. Each method is one
// request, and each write fails if the object has changed since it was read.
type cluster interface {
	// readTarget returns nil for one that does not exist.
	readTarget(context.Context, target.Ref) (*target.Target, error)
	readLedger(context.Context) (*corev1.ConfigMap, *trust.Ledger, error)
	readSecret(context.Context) (storedSecret, error)

	writeBundle(ctx context.Context, to *target.Target, bundle []byte, dryRun bool) error
	writeLedger(ctx context.Context, over *corev1.ConfigMap, ledger *trust.Ledger) error
	// reissue gives the Secret a new leaf. It creates the Secret if over is nil.
	reissue(ctx context.Context, over *corev1.Secret, wanted order) error
}

// peers are the replicas behind the Service.
type peers interface {
	Err() error
	MayBeReady() bool
	// IncludesThis reports whether this replica is a ready one, or is outside the cluster, where it cannot be.
	IncludesThis() bool
	// Serving returns the fingerprints of those of some CAs that a ready or draining one serves a leaf of. It also
	// reports whether one could not be asked, and may not follow the Secret.
	Serving(ctx context.Context, cas []trust.CA, now time.Time) (_ []string, unasked bool)
}

// endpointPeers are the peers behind a real Service.
type endpointPeers struct {
	*endpoints.Watcher
	self endpoints.Self
}

func (p endpointPeers) IncludesThis() bool { return !p.self.InPod || p.HasReady(p.self.Is) }

// Serving takes a peer that is out of reach to have followed the Secret, as a Keeper does.
func (p endpointPeers) Serving(ctx context.Context, cas []trust.CA, now time.Time) (fingerprints []string, unasked bool) {
	return inUse(p.Survey(ctx), cas, now), false
}

// inUse returns the fingerprints of those of some CAs that a request to the Service may meet.
func inUse(servers []endpoints.Server, cas []trust.CA, now time.Time) (fingerprints []string) {
	for _, server := range servers {
		if server.Ready || server.Terminating {
			fingerprints = append(fingerprints, servedBy(server, cas, now)...)
		}
	}
	return fingerprints
}

// servedBy returns the fingerprints of those of some CAs that a server has a leaf of.
func servedBy(server endpoints.Server, cas []trust.CA, now time.Time) (fingerprints []string) {
	for _, ca := range cas {
		if slices.ContainsFunc(server.Chains, func(chain []*x509.Certificate) bool { return ca.Verifies(chain, now) }) {
			fingerprints = append(fingerprints, ca.Fingerprint)
		}
	}
	return fingerprints
}

// apiCluster is the cluster behind a real API server.
type apiCluster struct {
	options Options
	client  kubernetes.Interface
}

func (c apiCluster) secrets() corev1client.SecretInterface {
	return c.client.CoreV1().Secrets(c.options.Namespace)
}

func (c apiCluster) configMaps() corev1client.ConfigMapInterface {
	return c.client.CoreV1().ConfigMaps(c.options.Namespace)
}

// watch calls changed when the Secret or the ledger has changed.
func (c apiCluster) watch(changed func()) watch.Group {
	named := func(kind, name string) watch.Options {
		return watch.Options{What: fmt.Sprintf("%s %q", kind, name), Name: name, Changed: changed}
	}
	return watch.Group{
		watch.Signal(c.secrets(), named("Secret", c.options.Secret)),
		watch.Signal(c.configMaps(), named("ConfigMap", c.options.State)),
	}
}

func (c apiCluster) readTarget(ctx context.Context, ref target.Ref) (*target.Target, error) {
	return target.Read(ctx, c.client, ref)
}

func (c apiCluster) readLedger(ctx context.Context) (*corev1.ConfigMap, *trust.Ledger, error) {
	return state.ReadLedger(ctx, c.configMaps(), c.options.State)
}

func (c apiCluster) readSecret(ctx context.Context) (storedSecret, error) {
	secret, err := c.secrets().Get(ctx, c.options.Secret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return storedSecret{unusable: errors.New("it does not exist")}, nil
	}
	if err != nil {
		return storedSecret{}, fmt.Errorf("reading Secret %q: %w", c.options.Secret, err)
	}
	return inspectSecret(secret, c.options.Names, c.options.Clock.Now()), nil
}

func (c apiCluster) writeBundle(ctx context.Context, to *target.Target, bundle []byte, dryRun bool) error {
	return to.Write(ctx, c.client, bundle, dryRun)
}

func (c apiCluster) writeLedger(ctx context.Context, over *corev1.ConfigMap, ledger *trust.Ledger) error {
	return state.WriteLedger(ctx, c.configMaps(), over, ledger)
}

func (c apiCluster) reissue(ctx context.Context, over *corev1.Secret, wanted order) error {
	secret := c.successorOf(over)
	wanted.names = namesAfter(secret, wanted.names)
	if err := c.options.mint(secret, wanted); err != nil {
		return err
	}
	return c.writeSecret(ctx, secret)
}

// successorOf returns a Secret to fill in and write.
func (c apiCluster) successorOf(stored *corev1.Secret) *corev1.Secret {
	return cmp.Or(stored.DeepCopy(), &corev1.Secret{ObjectMeta: state.NewMeta(c.options.Secret)})
}

func (c apiCluster) writeSecret(ctx context.Context, secret *corev1.Secret) (err error) {
	if secret.ResourceVersion == "" {
		_, err = c.secrets().Create(ctx, secret, metav1.CreateOptions{})
	} else {
		_, err = c.secrets().Update(ctx, secret, metav1.UpdateOptions{})
	}
	return err
}
