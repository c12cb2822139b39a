package certs

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/trust"
)

// A cluster is all the I/O that a Keeper's decisions rest on. Each method is one
// request, and each write fails if the object has changed since it was read.
type cluster interface {
	// readTarget returns nil for a configuration that does not exist.
	readTarget(context.Context, webhookconfig.Ref) (*target, error)
	readLedger(context.Context) (*corev1.ConfigMap, *trust.Ledger, error)
	readSecret(context.Context) (storedSecret, error)

	writeBundle(ctx context.Context, to *target, bundle []byte) error
	writeLedger(ctx context.Context, over *corev1.ConfigMap, ledger *trust.Ledger) error
	// createSecret creates an empty one, which the rotator fills in.
	createSecret(context.Context) error
	// reissue gives the Secret a new leaf for at least some names.
	reissue(ctx context.Context, over *corev1.Secret, names []string, newCA bool) error
}

// peers are the replicas behind the Service.
type peers interface {
	Err() error
	MayBeReady() bool
}

// A target is a webhook configuration whose caBundle is kept.
type target struct {
	*webhookconfig.Config
	// cas holds the CAs of each distinct bundle among its entries.
	cas [][]trust.CA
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

// watch calls changed when something that the read methods return has changed.
func (c apiCluster) watch(changed func()) watch.Group {
	named := func(kind, name string) watch.Options {
		return watch.Options{What: fmt.Sprintf("%s %q", kind, name), Name: name, Changed: changed}
	}
	return append(webhookconfig.Watch(c.client, c.options.configurations(), changed),
		watch.Signal(c.secrets(), named("Secret", c.options.Secret)),
		watch.Signal(c.configMaps(), named("ConfigMap", c.options.State)))
}

func (c apiCluster) readTarget(ctx context.Context, ref webhookconfig.Ref) (*target, error) {
	configs, err := webhookconfig.Read(ctx, c.client, []webhookconfig.Ref{ref})
	if err != nil || len(configs) == 0 {
		return nil, err
	}
	t, seen := &target{Config: configs[0]}, map[string]bool{}
	for _, entry := range t.Entries {
		if bundle := entry.ClientConfig.CABundle; !seen[string(bundle)] {
			seen[string(bundle)] = true
			t.cas = append(t.cas, trust.ParseBundle(bundle))
		}
	}
	return t, nil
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

func (c apiCluster) writeBundle(ctx context.Context, to *target, bundle []byte) error {
	var changes []webhookconfig.Change
	for i := range to.Entries {
		changes = append(changes, webhookconfig.Change{Path: fmt.Sprintf("/webhooks/%d/clientConfig/caBundle", i), Value: bundle})
	}
	return webhookconfig.Patch(ctx, c.client, to.Config, changes...)
}

func (c apiCluster) writeLedger(ctx context.Context, over *corev1.ConfigMap, ledger *trust.Ledger) error {
	return state.WriteLedger(ctx, c.configMaps(), over, ledger)
}

func (c apiCluster) createSecret(ctx context.Context) error {
	_, err := c.secrets().Create(ctx, &corev1.Secret{ObjectMeta: state.NewMeta(c.options.Secret)}, metav1.CreateOptions{})
	return err
}

func (c apiCluster) reissue(ctx context.Context, over *corev1.Secret, names []string, newCA bool) error {
	secret := over.DeepCopy()
	if err := c.options.mint(secret, namesAfter(over, names), newCA); err != nil {
		return err
	}
	_, err := c.secrets().Update(ctx, secret, metav1.UpdateOptions{})
	return err
}
