package policystore

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"graft.sh/graft/internal/control/list"
	"graft.sh/graft/internal/control/state"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine/policy"
)

const selector = policy.Label + "=true"

// A Cluster is all that a step reads and writes, but for the entries.
type Cluster interface {
	// ReadState returns the ConfigMap of the last good versions, or an empty one.
	ReadState(context.Context) (*corev1.ConfigMap, error)
	// WriteState fails if that has changed since it was read.
	WriteState(context.Context, *corev1.ConfigMap) error
	// EachPolicy visits the policy ConfigMaps.
	EachPolicy(context.Context, func(*corev1.ConfigMap)) error
}

// A Location is the Cluster where an installation keeps its policies.
type Location struct {
	Client    corev1client.CoreV1Interface
	Namespace string
	// State names the ConfigMap that holds the last good versions.
	State string
}

// ReadState implements Cluster.
func (l Location) ReadState(ctx context.Context) (*corev1.ConfigMap, error) {
	return state.Read(ctx, l.Client.ConfigMaps(l.Namespace), l.State)
}

// WriteState implements Cluster.
func (l Location) WriteState(ctx context.Context, configMap *corev1.ConfigMap) error {
	return state.Write(ctx, l.Client.ConfigMaps(l.Namespace), configMap)
}

// EachPolicy implements Cluster.
func (l Location) EachPolicy(ctx context.Context, visit func(*corev1.ConfigMap)) error {
	request := l.Client.RESTClient().Get().Namespace(l.Namespace).Resource("configmaps")
	_, err := list.Each(ctx, request, list.Whole, metav1.ListOptions{LabelSelector: selector}, func(configMap *corev1.ConfigMap) error {
		visit(configMap)
		return nil
	})
	return err
}

// Watch returns watches that call changed whenever a policy or the state changes.
func (l Location) Watch(changed func()) watch.Group {
	client := l.Client.ConfigMaps(l.Namespace)
	return watch.Group{
		watch.Signal(client, watch.Options{What: "the policies", Labels: selector, Changed: changed}),
		watch.Signal(client, watch.Options{What: fmt.Sprintf("ConfigMap %q", l.State), Name: l.State, Changed: changed}),
	}
}

// A snapshot is the policy ConfigMaps and the state at one moment.
type snapshot struct {
	state   *corev1.ConfigMap
	saved   savedState
	sources sources
	files   []File
	// paths are those of the entries, just before. It is nil if they were not read.
	paths []string
}

// read reads the state before the files. If another replica then saves newer
// files, the state has changed since it was read, and this replica's write fails.
// A state that is as it was in the last snapshot is not decoded again.
func read(ctx context.Context, cluster Cluster, last snapshot) (s snapshot, err error) {
	if s.state, err = cluster.ReadState(ctx); err != nil {
		return s, err
	}
	if last.state != nil && maps.Equal(s.state.Data, last.state.Data) &&
		maps.EqualFunc(s.state.BinaryData, last.state.BinaryData, bytes.Equal) {
		s.saved = last.saved
	} else if s.saved, err = readSaved(s.state); err != nil {
		return s, err
	}
	if err := cluster.EachPolicy(ctx, s.sources.add); err != nil {
		return s, fmt.Errorf("listing the policies: %w", err)
	}
	s.files = s.sources.files()
	return s, nil
}

// mayCall reports whether the entries may be for a policy that some version of the set lacks.
func (s *snapshot) mayCall(name, version string) bool {
	return s.paths == nil || slices.ContainsFunc(s.paths, func(path string) bool {
		if route, ok := policy.ParseRoute(path); ok {
			return route.Version != version
		}
		return strings.Contains(path+"/", "/"+name+"/")
	})
}

// digest identifies the files, in a way that every release agrees on.
func (s snapshot) digest() string {
	hash := sha256.New()
	for _, file := range s.files {
		_, _ = fmt.Fprintf(hash, "%s %q\n", file, file.Text) // a hash never fails to write
	}
	return hex.EncodeToString(hash.Sum(nil)[:8])
}
