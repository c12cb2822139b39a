package images

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/cli/scan"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
)

// PlatformsOfNodes returns each once.
func PlatformsOfNodes(ctx context.Context, s *scan.Scanner) (platforms []v1.Platform, _ error) {
	nodes, err := s.Objects.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot learn the platforms of the nodes, so give --platform: %w", err)
	}
	for _, node := range nodes.Items {
		platform := v1.Platform{OS: node.GetLabels()[corev1.LabelOSStable], Architecture: node.GetLabels()[corev1.LabelArchStable]}
		if !slices.ContainsFunc(platforms, platform.Equals) {
			platforms = append(platforms, platform)
		}
	}
	return platforms, nil
}

// A placement is what a Pod's spec says of the platform that it runs on.
type placement struct {
	isWindows bool
	// spec is JSON, with the architecture of the node selector and the terms of the node affinity.
	spec string
}

func placementOf(spec *jsontree.Node) placement {
	const form = `{"selector":%s,"terms":%s}`
	terms := spec.At("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
	return placement{pod.IsWindows(spec), fmt.Sprintf(form, spec.At("nodeSelector", corev1.LabelArchStable).JSON(), terms.JSON())}
}

func (p placement) allows(platform v1.Platform) bool {
	forbids := func(expression *jsontree.Node) bool {
		isListed := slices.ContainsFunc(expression.Get("values").Items(), func(value *jsontree.Node) bool {
			return value.Str() == platform.Architecture
		})
		operator := expression.Get("operator").Str()
		return expression.Get("key").Str() == corev1.LabelArchStable &&
			((operator == "In" && !isListed) || (operator == "NotIn" && isListed))
	}
	spec := jsontree.Literal(p.spec)
	selected, terms := spec.Get("selector").Str(), spec.Get("terms").Items()
	return p.isWindows == (platform.OS == "windows") && (selected == "" || selected == platform.Architecture) &&
		(len(terms) == 0 || slices.ContainsFunc(terms, func(term *jsontree.Node) bool {
			return !slices.ContainsFunc(term.Get("matchExpressions").Items(), forbids)
		}))
}

// checkPlatforms gives errMissing if a node that may run an image would find nothing to pull.
func (r *Registry) checkPlatforms(ctx context.Context, reference name.Reference, manifest *remote.Descriptor, image Image) error {
	for _, platform := range r.Platforms {
		if !slices.ContainsFunc(image.placements, func(p placement) bool { return p.allows(platform) }) {
			continue
		}
		if has, err := r.isFor(ctx, reference, manifest, platform); err != nil {
			return err
		} else if !has {
			return fmt.Errorf("%w for %s", errMissing, platform)
		}
	}
	return nil
}

func (r *Registry) isFor(ctx context.Context, reference name.Reference, manifest *remote.Descriptor, platform v1.Platform) (bool, error) {
	if !manifest.MediaType.IsIndex() {
		single, err := manifest.Image()
		if err != nil {
			return false, err
		}
		config, err := single.ConfigFile()
		return err == nil && (config.Platform() == nil || config.Platform().Satisfies(platform)), err
	}
	index, err := v1.ParseIndexManifest(bytes.NewReader(manifest.Manifest))
	if err != nil {
		return false, err
	}
	for _, child := range index.Manifests {
		if child.Platform == nil || child.Platform.Satisfies(platform) {
			_, err := r.puller.Head(ctx, reference.Context().Digest(child.Digest.String())) // a copy may have left it out
			if refusal, refused := errors.AsType[*transport.Error](err); !refused || refusal.StatusCode != http.StatusNotFound {
				return err == nil, err
			}
		}
	}
	return false, nil
}
