package caches

import (
	"context"
	"errors"
	"fmt"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
)

// Advise says what a policy that is being applied will find missing. These are
// warnings, since the CRD or the grant may be next in the same apply.
func (c *Cluster) Advise(ctx context.Context, spec *policy.Spec) []string {
	var warnings []string
	discover := func(name resource.Name, version string) error {
		_, err := Discover(ctx, c.client.Discovery().RESTClient(), name, version)
		return err
	}
	for _, name := range slices.Concat(spec.Resources(), spec.Needs.Lookups) {
		// A name that may hold a version is matched in both of its readings. One must be there.
		if _, _, hasVersion := resource.SplitVersion(name); hasVersion && slices.Contains(spec.Resources(), name) {
			continue
		}
		version := policy.VersionOf(spec, name)
		err := discover(name, version)
		if errors.Is(err, ErrNotInstalled) && version != "" {
			if discover(resource.Name{Group: version + "." + name.Group, Resource: name.Resource}, "") == nil {
				continue
			}
			err = fmt.Errorf("version %s of %w", version, err)
		}
		if errors.Is(err, ErrNotInstalled) {
			warnings = append(warnings, fmt.Sprintf("policy %q: %v", spec.Name, err))
		}
	}
	for _, name := range slices.Concat(spec.Needs.Lookups, spec.Needs.Owners) {
		review, err := c.client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{
				ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "list", Group: name.Group, Resource: name.Resource},
			},
		}, metav1.CreateOptions{})
		if err == nil && !review.Status.Allowed {
			warnings = append(warnings, fmt.Sprintf("policy %q cannot run yet: %v", spec.Name, missingPermission(name)))
		}
	}
	return warnings
}

func missingPermission(name resource.Name) error {
	return fmt.Errorf("missing permission to get, list and watch %s; `graft rbac` prints what to grant", name)
}
