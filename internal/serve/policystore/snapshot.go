package policystore

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/pkg/mutate"
)

const selector = policy.Label + "=true"

// A snapshot is the policy ConfigMaps and the state at one moment.
type snapshot struct {
	state      *corev1.ConfigMap
	saved      map[string]File
	configMaps []corev1.ConfigMap
	files      []File
}

// readSnapshot reads the state before the files. If another replica then saves newer
// files, the state has changed since it was read, and this replica's write fails.
func readSnapshot(ctx context.Context, client corev1client.ConfigMapInterface, stateName string) (s snapshot, err error) {
	if s.state, err = state.Read(ctx, client, stateName); err != nil {
		return s, err
	}
	if s.saved, err = readSaved(s.state); err != nil {
		return s, err
	}
	list, err := client.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return s, fmt.Errorf("listing the policies: %w", err)
	}
	s.configMaps, s.files = list.Items, Files(list.Items...)
	return s, nil
}

// digest identifies the files, in a way that every release agrees on.
func (s snapshot) digest() string {
	hash := sha256.New()
	for _, file := range s.files {
		_, _ = fmt.Fprintf(hash, "%s %q\n", file, file.Text) // a hash never fails to write
	}
	return hex.EncodeToString(hash.Sum(nil)[:8])
}

// An Observation is the policies as seen from outside the replicas.
type Observation struct {
	// Resolution is what the replicas come to, if every sound policy can run.
	Resolution
	// Pending names the policies whose latest change no replica has saved yet.
	Pending []string
	// Digest identifies the files.
	Digest string
}

// Observe reads the policies and the state, and writes nothing.
func Observe(ctx context.Context, client corev1client.ConfigMapInterface, stateName string) (*Observation, error) {
	s, err := readSnapshot(ctx, client, stateName)
	if err != nil {
		return nil, err
	}
	load := func(file File) ([]*mutate.Policy, error) { return mutate.Load(file.String(), file.Text) }
	o := &Observation{Resolution: resolve(s.files, s.saved, load, func(*policy.Spec) error { return nil }), Digest: s.digest()}
	for _, name := range slices.Sorted(maps.Keys(merged(s.saved, o.Saved))) {
		if !SameFile(s.saved[name], o.Saved[name]) {
			o.Pending = append(o.Pending, name)
			delete(o.InForce, name)
		}
	}
	return o, nil
}

// Policies returns the policies in force, in the order that they run.
func (r *Resolution) Policies() []*mutate.Policy {
	var policies []*mutate.Policy
	for _, name := range slices.Sorted(maps.Keys(r.InForce)) {
		policies = append(policies, r.InForce[name].Policy)
	}
	return policies
}

// Specs returns the specs of some policies.
func Specs(policies []*mutate.Policy) []*policy.Spec {
	specs := make([]*policy.Spec, len(policies))
	for i, p := range policies {
		specs[i] = &p.Spec
	}
	return specs
}
