package caches

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
)

// Whoever writes an object chooses the kinds that it names as owners, so those get no watch. They are read live, and
// remembered for a moment.
const (
	maxRemembered, maxRememberedSize = 1024, 2 << 10
	ownerLife, kindLife              = 10 * time.Second, time.Minute
)

// anyOwner reads an owner of a kind that no policy names.
func (c *Cluster) anyOwner(ctx context.Context, of lineage.Reference, keys policy.OwnerKeys) (string, error) {
	kind := schema.GroupVersionKind{Group: of.Resource.Group, Version: of.Version, Kind: of.Kind}
	isPath := func(segment string) bool { return len(rest.IsValidPathSegmentName(segment)) == 0 }
	// The uid is the proof that the requester knows the owner, which may be one that is in no namespace.
	if of.UID == "" || of.Name == "" || of.Version == "" || !isPath(of.Name) || !isPath(kind.Group) || !isPath(kind.Version) {
		return "", lineage.ErrClosed
	}
	served, err := c.recall(ctx, kind.String(), kindLife, func(ctx context.Context) (string, error) { return c.resourceOf(ctx, kind) })
	if served == "" {
		return "", cmp.Or(err, lineage.ErrClosed)
	}
	plural, isNamespaced := strings.CutPrefix(served, inNamespace)
	if !isNamespaced {
		of.Namespace = ""
	}
	const closed = "closed"
	owner, err := c.recall(ctx, fmt.Sprintf("%q %q", of, keys), ownerLife, func(ctx context.Context) (string, error) {
		client := c.metadata.Resource(kind.GroupVersion().WithResource(plural)).Namespace(of.Namespace)
		switch found, err := client.Get(ctx, of.Name, metav1.GetOptions{}); {
		case apierrors.IsForbidden(err), apierrors.IsMethodNotSupported(err):
			return closed, nil
		case apierrors.IsNotFound(err), err == nil && string(found.UID) != of.UID:
			return "", nil
		case err != nil:
			return "", err
		default:
			found.SetGroupVersionKind(kind)
			return SummariseOwner(found, keys), nil
		}
	})
	if owner == closed {
		return "", lineage.ErrClosed
	}
	return owner, err
}

const inNamespace = "namespaces/"

// resourceOf returns the plural of a kind, after inNamespace if its objects are in one. It gives "" for a kind that is not served.
func (c *Cluster) resourceOf(ctx context.Context, kind schema.GroupVersionKind) (string, error) {
	var list metav1.APIResourceList
	path := resource.APIPath(resource.Type{Group: kind.Group, Version: kind.Version})
	if err := c.client.Discovery().RESTClient().Get().AbsPath(path).Do(ctx).Into(&list); err != nil && !apierrors.IsNotFound(err) {
		return "", err
	}
	for _, served := range list.APIResources {
		switch {
		case served.Kind != kind.Kind || strings.Contains(served.Name, "/"):
		case served.Namespaced:
			return inNamespace + served.Name, nil
		default:
			return served.Name, nil
		}
	}
	return "", nil
}

// recall returns what a live read gave a moment ago, or makes it.
func (c *Cluster) recall(ctx context.Context, key string, life time.Duration, read func(context.Context) (string, error)) (string, error) {
	if known, ok := c.remembered.Get(key); ok {
		text, _ := known.(string)
		return text, nil
	}
	return c.flights.Do(ctx, ownFlight(ctx, key), readTimeout, func(ctx context.Context) (string, error) {
		if c.rareReads.wait(ctx, 1) != nil {
			return "", errors.New("too many owners are being read at once")
		}
		text, err := read(ctx)
		if err == nil && text != "" && len(key)+len(text) <= maxRememberedSize {
			c.remembered.Add(key, text, life)
		}
		return text, err
	})
}
