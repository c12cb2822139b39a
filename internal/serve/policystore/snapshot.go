package policystore

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"graft.sh/graft/internal/control/list"
	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/engine/policy"
)

const selector = policy.Label + "=true"

// A Location is where an installation keeps its policies.
type Location struct {
	Client    corev1client.CoreV1Interface
	Namespace string
	// State names the ConfigMap that holds the last good versions.
	State string
}

func (l Location) configMaps() corev1client.ConfigMapInterface {
	return l.Client.ConfigMaps(l.Namespace)
}

// A snapshot is the policy ConfigMaps and the state at one moment.
type snapshot struct {
	state   *corev1.ConfigMap
	saved   savedState
	sources sources
	files   []File
}

// read reads the state before the files. If another replica then saves newer
// files, the state has changed since it was read, and this replica's write fails.
// A state that is as it was in the last snapshot is not decoded again.
func (l Location) read(ctx context.Context, last snapshot) (s snapshot, err error) {
	if s.state, err = state.Read(ctx, l.configMaps(), l.State); err != nil {
		return s, err
	}
	if last.state != nil && maps.Equal(s.state.Data, last.state.Data) &&
		maps.EqualFunc(s.state.BinaryData, last.state.BinaryData, bytes.Equal) {
		s.saved = last.saved
	} else if s.saved, err = readSaved(s.state); err != nil {
		return s, err
	}
	request := l.Client.RESTClient().Get().Namespace(l.Namespace).Resource("configmaps")
	_, err = list.Each(ctx, request, list.Whole, metav1.ListOptions{LabelSelector: selector}, func(configMap *corev1.ConfigMap) error {
		s.sources.add(configMap)
		return nil
	})
	if err != nil {
		return s, fmt.Errorf("listing the policies: %w", err)
	}
	s.files = s.sources.files()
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
