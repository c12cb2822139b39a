package caches

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/serve/rights"
)

// maxQuestions bounds what one review of policies asks the API server.
const maxQuestions = 32

// Advise says what policies that are being applied will find missing. These are
// warnings, since the CRD or the grant may be next in the same apply.
func (c *Cluster) Advise(ctx context.Context, specs []*policy.Spec) (warnings []string) {
	a := adviser{Cluster: c, answers: map[inquiry]error{}}
	for _, spec := range specs {
		matched := spec.Resources()
		names := slices.Clone(matched)
		for _, in := range spec.Needs.Lookups {
			if !in.Optional {
				names = append(names, in.Resource)
			}
		}
		for _, name := range names {
			// A name that may hold a version is matched in both of its readings. One must be there.
			if _, _, hasVersion := resource.SplitVersion(name); hasVersion && slices.Contains(matched, name) {
				continue
			}
			if err := a.checkInstalled(ctx, name, spec.VersionOf(name)); errors.Is(err, ErrNotInstalled) {
				warnings = append(warnings, fmt.Sprintf("policy %q: %v", spec.Name, err))
			}
		}
		warnings = append(warnings, a.forbidden(ctx, spec)...)
		for _, source := range spec.Copies {
			if a.ask(inquiry{Selection: source, permission: true}, func() error { return c.checkPermission(ctx, source) }) != nil {
				const warning = "policy %q cannot copy %s/%s yet: a permission is missing; `graft rbac` prints what to grant"
				warnings = append(warnings, fmt.Sprintf(warning, spec.Name, source.Resource, source.Name))
			}
		}
	}
	return warnings
}

// Forbidden says what some policies need to read, and Graft may not. A cache notices only when it renews its watch.
func (c *Cluster) Forbidden(ctx context.Context, specs []*policy.Spec) (lacks []string) {
	a := adviser{Cluster: c, answers: map[inquiry]error{}}
	for _, spec := range specs {
		lacks = append(lacks, a.forbidden(ctx, spec)...)
	}
	return lacks
}

func (a adviser) forbidden(ctx context.Context, spec *policy.Spec) (lacks []string) {
	for _, in := range spec.Needs.Reads() {
		// A permission is no use until its resource is installed, and these need not be.
		mayBeAbsent := in.Optional || slices.Contains(spec.Needs.Owners, in.Resource)
		err := a.ask(inquiry{Selection: in, permission: true}, func() error { return a.checkPermission(ctx, in) })
		if err != nil && (!mayBeAbsent || a.checkInstalled(ctx, in.Resource, "") == nil) {
			lacks = append(lacks, fmt.Sprintf("policy %q cannot run yet: %v", spec.Name, err))
		}
	}
	for _, match := range spec.Match {
		for _, guard := range match.Guards {
			if err := a.checkScaling(ctx, guard); err != nil {
				lacks = append(lacks, fmt.Sprintf("policy %q cannot judge a scaling yet: %v", spec.Name, err))
			}
		}
	}
	return lacks
}

// An adviser asks each question once. Past the limit it assumes that all is well.
type adviser struct {
	*Cluster
	answers map[inquiry]error
}

type inquiry struct {
	resource.Selection
	version    string
	permission bool
}

func (a adviser) ask(q inquiry, find func() error) error {
	if _, asked := a.answers[q]; !asked && len(a.answers) < maxQuestions {
		a.answers[q] = find()
	}
	return a.answers[q]
}

func (a adviser) checkInstalled(ctx context.Context, name resource.Name, version string) error {
	if _, builtin := name.Builtin(); builtin {
		return nil
	}
	return a.ask(inquiry{Selection: resource.Selection{Resource: name}, version: version}, func() error {
		client := a.client.Discovery().RESTClient()
		_, err := Discover(ctx, client, name, version)
		if !errors.Is(err, ErrNotInstalled) || version == "" {
			return err
		}
		if _, other := Discover(ctx, client, resource.Name{Group: version + "." + name.Group, Resource: name.Resource}, ""); other == nil {
			return nil
		}
		return fmt.Errorf("version %s of %w", version, err)
	})
}

// checkScaling is for a custom resource that has to be read when it is scaled, since rules read its size and more.
func (a adviser) checkScaling(ctx context.Context, guard policy.Guard) error {
	if _, builtin := guard.Parent.Builtin(); builtin || guard.Resource.Subresource != "scale" {
		return nil
	}
	return a.ask(inquiry{Selection: resource.Selection{Resource: guard.Resource}, permission: true}, func() error {
		text, _ := a.GetLive(ctx, resource.Selection{Resource: resource.CRDs}, "", guard.Parent.String())
		var readsSize, readsMore bool
		for _, version := range jsontree.Literal(cmp.Or(text, "null")).At("spec", "versions").Items() {
			size := strings.Split(version.At("subresources", "scale", "specReplicasPath").Str(), ".")[1:]
			for _, path := range guard.Paths {
				readsSize = readsSize || (len(size) > 0 && jsontree.Overlap(path, size))
				readsMore = readsMore || (len(size) > 0 && !slices.Equal(path, size))
			}
		}
		if !readsSize || !readsMore {
			return nil
		}
		// RBAC answers before it is known that there is no such object.
		if _, err := a.GetLive(ctx, resource.Selection{Resource: guard.Parent, Version: "v1"}, "", "any"); apierrors.IsForbidden(err) {
			return err
		}
		return nil
	})
}

// checkPermission returns an error only if the permission is known to be missing.
func (c *Cluster) checkPermission(ctx context.Context, in resource.Selection) error {
	right := rights.Right{Verb: "list", Selection: in}
	if denied, _ := right.IsDenied(ctx, c.client.AuthorizationV1().SelfSubjectAccessReviews()); denied {
		return missingPermission(in)
	}
	return nil
}

func missingPermission(in resource.Selection) error {
	return fmt.Errorf("missing permission to get, list and watch %s; `graft rbac` prints what to grant", in)
}
