package certs

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/trust"
)

// A reading is the cluster at one moment. It never changes once made.
type reading struct {
	configs []*webhookconfig.Config
	state   *corev1.ConfigMap
	secret  *corev1.Secret // nil if there is none
	// secretSeen is when this version of the Secret was first read.
	secretSeen time.Time

	view trust.View
	// offered is the Secret's pair. If it is nil, unusable says why.
	offered  *trust.Pair
	unusable error
	// premature is set if a certificate in the Secret is not valid yet.
	premature, caUnreadable bool
	// names are our own and those that the entries point to.
	names []string
}

func (k *Keeper) secrets() corev1client.SecretInterface {
	return k.client.CoreV1().Secrets(k.options.Namespace)
}

func (k *Keeper) configMaps() corev1client.ConfigMapInterface {
	return k.client.CoreV1().ConfigMaps(k.options.Namespace)
}

// read goes in the order that package trust demands.
func (k *Keeper) read(ctx context.Context) (_ *reading, err error) {
	r := &reading{names: slices.Clone(k.options.Names)}
	if r.configs, err = webhookconfig.Read(ctx, k.client, k.options.configurations()); err != nil {
		return nil, err
	}
	if r.state, r.view.Ledger, err = state.ReadLedger(ctx, k.configMaps(), k.options.State); err != nil {
		return nil, err
	}
	if r.secret, err = k.secrets().Get(ctx, k.options.Secret, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		r.secret = nil
	} else if err != nil {
		return nil, fmt.Errorf("reading Secret %q: %w", k.options.Secret, err)
	}

	r.secretSeen = time.Now()
	r.offered, r.unusable = k.parseSecret(r.secret, r.secretSeen)
	r.inspectSecret(r.secretSeen)
	r.noteEntries()
	if last := k.last.Load(); last != nil {
		if r.secret != nil && last.secret != nil && last.secret.ResourceVersion == r.secret.ResourceVersion {
			r.secretSeen = last.secretSeen
		}
		r.view.Revoked = last.view.Revoked
	}
	if r.view.Ledger != nil {
		r.view.Revoked = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.view.Revoked, r.view.Ledger.Revoked))))
	}
	return r, nil
}

func (k *Keeper) parseSecret(secret *corev1.Secret, now time.Time) (*trust.Pair, error) {
	if secret == nil {
		return nil, errors.New("it does not exist")
	}
	pair, err := trust.ParsePair(secret.Data, now)
	if err != nil {
		return nil, err
	}
	if name := trust.Lacks(pair.Certificate.Leaf, k.options.Names...); name != "" {
		return nil, fmt.Errorf("tls.crt is not valid for %s", name)
	}
	return pair, nil
}

func (r *reading) noteEntries() {
	seen := map[string]bool{}
	for _, config := range r.configs {
		for _, entry := range config.Entries {
			if bundle := entry.ClientConfig.CABundle; !seen[string(bundle)] {
				seen[string(bundle)] = true
				r.view.Bundles = append(r.view.Bundles, trust.ParseBundle(bundle))
			}
			if name := webhookconfig.Host(entry); name != "" && net.ParseIP(name) == nil && !slices.Contains(r.names, name) {
				r.names = append(r.names, name)
			}
		}
	}
}

// view joins a reading with what this replica knows of itself.
func (k *Keeper) view(r *reading, now time.Time) *trust.View {
	view := r.view
	view.OthersReady = k.peers.MayBeReady()
	if r.offered != nil && r.offered.InDate(now) {
		view.Offered = &r.offered.Leaf
	}
	if serving := k.serving.Load(); serving != nil {
		view.Serving = &serving.Leaf
	}
	return &view
}

// Bundle reads the caBundle that entries should carry, for a program that
// writes its own entries. Read the configuration first, and write it with its
// resourceVersion. The bundle is empty until there is a CA.
func (k *Keeper) Bundle(ctx context.Context) ([]byte, error) {
	_, ledger, err := state.ReadLedger(ctx, k.configMaps(), k.options.State)
	return ledger.Bundle(), err
}
