package trust

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"graft.sh/graft/internal/control/state"
)

// ReadLedger reads the ledger, which may be nil, and the ConfigMap that holds it.
func ReadLedger(ctx context.Context, client corev1client.ConfigMapInterface, name string) (*corev1.ConfigMap, *Ledger, error) {
	configMap, err := state.Read(ctx, client, name)
	if err != nil {
		return nil, nil, err
	}
	ledger, err := ParseLedger(configMap.Data[LedgerKey])
	if err != nil {
		return nil, nil, fmt.Errorf("ConfigMap %q: %w", name, err)
	}
	return configMap, ledger, nil
}

// WriteLedger replaces the ledger in a ConfigMap from [ReadLedger], unless
// someone has written it since.
func WriteLedger(ctx context.Context, client corev1client.ConfigMapInterface, configMap *corev1.ConfigMap, ledger *Ledger) error {
	configMap = configMap.DeepCopy()
	configMap.Data = map[string]string{LedgerKey: ledger.String()}
	return state.Write(ctx, client, configMap)
}
