package caches

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/kube/resource"
)

// ErrNotInstalled means that the cluster does not serve a resource.
var ErrNotInstalled = errors.New("the cluster has no such resource; install its CRD, or check the plural and the group")

// Discover describes a resource in a version or, given "", in its preferred one. It reads only that
// resource's group, so a broken aggregated API elsewhere does not matter.
func Discover(ctx context.Context, client rest.Interface, name resource.Name, wanted string) (resource.Type, error) {
	if t, builtin := name.Builtin(); builtin {
		return t, nil
	}
	var group metav1.APIGroup
	if err := client.Get().AbsPath("/apis", name.Group).Do(ctx).Into(&group); err != nil && !apierrors.IsNotFound(err) {
		return resource.Type{}, fmt.Errorf("looking for %s: %w", name, err)
	}
	for _, version := range group.Versions { // the preferred one is first
		if wanted != "" && version.Version != wanted {
			continue
		}
		var list metav1.APIResourceList
		if err := client.Get().AbsPath("/apis", version.GroupVersion).Do(ctx).Into(&list); err != nil && !apierrors.IsNotFound(err) {
			return resource.Type{}, fmt.Errorf("looking for %s: %w", name, err)
		}
		for _, served := range list.APIResources {
			if served.Name == name.Resource {
				return resource.Type{
					Group: name.Group, Version: version.Version, Resource: name.Resource,
					Kind: served.Kind, ClusterScoped: !served.Namespaced,
				}, nil
			}
		}
	}
	return resource.Type{}, fmt.Errorf("%s: %w", name, ErrNotInstalled)
}
