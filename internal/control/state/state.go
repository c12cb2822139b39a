// Package state stores what a restart must not forget, in ConfigMaps.
package state

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// Read returns a ConfigMap. If there is none it returns an empty one, ready to
// be filled in and given to [Write].
func Read(ctx context.Context, client corev1client.ConfigMapInterface, name string) (*corev1.ConfigMap, error) {
	stored, err := client.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &corev1.ConfigMap{ObjectMeta: NewMeta(name)}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading ConfigMap %q: %w", name, err)
	}
	return stored, nil
}

// Write stores a ConfigMap from [Read], unless someone has written it since.
func Write(ctx context.Context, client corev1client.ConfigMapInterface, configMap *corev1.ConfigMap) (err error) {
	if configMap.ResourceVersion == "" {
		_, err = client.Create(ctx, configMap, metav1.CreateOptions{})
	} else {
		_, err = client.Update(ctx, configMap, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("writing ConfigMap %q: %w", configMap.Name, err)
	}
	return nil
}

const (
	managedBy = "app.kubernetes.io/managed-by"
	// Selector selects the objects that Graft makes for itself.
	Selector = managedBy + "=graft"
)

// NewMeta returns the metadata of an object that Graft makes for itself.
func NewMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: map[string]string{managedBy: "graft"}}
}
