package state

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"graft.sh/graft/internal/trust"
)

// ReadLedger reads the ledger, which may be nil, and the ConfigMap that holds it.
func ReadLedger(ctx context.Context, client corev1client.ConfigMapInterface, name string) (*corev1.ConfigMap, *trust.Ledger, error) {
	configMap, err := Read(ctx, client, name)
	if err != nil {
		return nil, nil, err
	}
	ledger, err := trust.ParseLedger(configMap.Data[trust.LedgerKey])
	if err != nil {
		return nil, nil, fmt.Errorf("ConfigMap %q: %w", name, err)
	}
	return configMap, ledger, nil
}

// WriteLedger replaces the ledger in a ConfigMap from [ReadLedger], unless
// someone has written it since. The bundle stands beside it, for clients such as Prometheus.
func WriteLedger(ctx context.Context, client corev1client.ConfigMapInterface, configMap *corev1.ConfigMap, ledger *trust.Ledger) error {
	configMap = with(with(configMap, trust.LedgerKey, ledger.String()), trust.CACertKey, string(ledger.Bundle()))
	return Write(ctx, client, configMap)
}

// WithServed returns a ConfigMap that has the chain of the leaf that is served. That is the same one if it has already.
func WithServed(configMap *corev1.ConfigMap, pair *trust.Pair) *corev1.ConfigMap {
	return with(configMap, trust.CertKey, string(pair.Chain()))
}

func with(configMap *corev1.ConfigMap, key, value string) *corev1.ConfigMap {
	if configMap.Data[key] == value {
		return configMap
	}
	configMap = configMap.DeepCopy()
	if configMap.Data == nil {
		configMap.Data = map[string]string{}
	}
	configMap.Data[key] = value
	return configMap
}
