package state

import (
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/control/target"
)

// KeeperKey is the annotation, on the ledger's ConfigMap, that holds a [Keeper].
const KeeperKey = "graft.sh/keeper"

// A Keeper describes the replicas that keep a ledger, so that graft status and graft rotate
// can find the rest of an installation. No replica acts on it.
type Keeper struct {
	// Program is "graft", or the name of an operator's binary.
	Program  string       `json:"program"`
	Service  string       `json:"service"`
	Secret   string       `json:"secret"`
	External bool         `json:"external,omitempty"`
	Targets  []target.Ref `json:"targets"`
	// Started is when the replica that wrote this started. In a rollout the later one wins.
	Started time.Time `json:"started"`
}

// ReadKeeper returns nil if a ConfigMap has no description that can be read.
func ReadKeeper(configMap *corev1.ConfigMap) *Keeper {
	var keeper *Keeper
	if json.Unmarshal([]byte(configMap.Annotations[KeeperKey]), &keeper) != nil {
		return nil
	}
	return keeper
}

// Supersedes reports whether k should replace a stored description, which may be nil.
func (k *Keeper) Supersedes(stored *Keeper) bool {
	if stored == nil {
		return true
	}
	same := k.Program == stored.Program && k.Service == stored.Service && k.Secret == stored.Secret &&
		k.External == stored.External && slices.Equal(k.Targets, stored.Targets)
	return !same && k.Started.After(stored.Started)
}

// Annotate returns a copy of a ConfigMap that holds the description.
func (k *Keeper) Annotate(configMap *corev1.ConfigMap) *corev1.ConfigMap {
	// Strings and the present time always marshal.
	text, _ := json.Marshal(k) //nolint:gosec // Secret is only a name
	configMap = configMap.DeepCopy()
	metav1.SetMetaDataAnnotation(&configMap.ObjectMeta, KeeperKey, string(text))
	return configMap
}
