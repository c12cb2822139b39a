package images

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/cli/preview"
	"graft.sh/graft/internal/cli/scan"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// OfManifests returns the images of some manifests.
func OfManifests(ctx context.Context, options preview.Options, objects []manifest.Object) (*Inventory, error) {
	world, requests, err := preview.Stored(ctx, options, objects)
	v := newInventory(options.Policies, world.Cluster(), options.Exclude)
	v.namespace = options.Namespace
	for _, request := range requests {
		v.add(ctx, request)
	}
	v.Assumed = world.Assumed()
	return v, err
}

// OfCluster returns the images of a cluster's Pods and workloads, and of the custom resources that the policies match.
func OfCluster(ctx context.Context, s *scan.Scanner) (*Inventory, error) {
	if err := s.FillCaches(ctx); err != nil {
		return nil, err
	}
	v := newInventory(s.Policies, s.Answers(), s.Exclude)
	for _, name := range s.Pending {
		v.Gaps = append(v.Gaps, fmt.Sprintf("the latest change of policy %q is not in force; run graft status", name))
	}
	usual := append(resource.Workloads(), resource.Pods)
	for _, name := range s.Matched(usual...) {
		if _, builtin := name.Builtin(); builtin && !slices.Contains(usual, name) {
			continue
		}
		err := s.Each(ctx, name, func(_ resource.Type, object *unstructured.Unstructured) {
			if isPastRevision(object) {
				return
			}
			request := admit.Submission{Resource: name, Namespace: object.GetNamespace(), Object: scan.JSON(object)}
			request.UserUnknown, request.User = true, pod.CreatorOf(jsontree.Literal(request.Object))
			v.add(ctx, request)
		})
		if err != nil {
			v.Gaps = append(v.Gaps, fmt.Sprintf("%s: %v", name, err))
		}
	}
	return v, ctx.Err()
}

// isPastRevision reports whether an object is a ReplicaSet that its Deployment keeps only for a rollback.
func isPastRevision(object *unstructured.Unstructured) bool {
	replicas, _, _ := unstructured.NestedInt64(object.Object, "spec", "replicas")
	return object.GetKind() == "ReplicaSet" && replicas == 0 && metav1.GetControllerOf(object) != nil
}
