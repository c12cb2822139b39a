package admit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
)

// A scaling changes a workload, and a binding passes its labels and annotations on to its Pod. Neither request holds
// the object that it changes. So that is read, and the rules judge the update that the request amounts to.

func (v *validation) judgeIndirectly(t *turn) (engine.Verdict, error) {
	return v.run(t, func(ctx context.Context) (engine.Verdict, error) {
		asUpdate := v.bindingAsUpdate
		if v.request.Resource.Subresource == "scale" {
			asUpdate = v.scalingAsUpdate
		}
		update, err := asUpdate(ctx, t)
		// Nothing grants the right to read a custom resource unasked, and its autoscaler must not fail for that.
		if _, builtin := t.claims[0].guard.Parent.Builtin(); !builtin && apierrors.IsForbidden(err) {
			return engine.Verdict{Warnings: []string{fmt.Sprintf("policy %q cannot judge this: %v", t.Policy.Name, err)}}, nil
		}
		if err != nil {
			return engine.Verdict{}, fmt.Errorf("policy %q: %w", t.Policy.Name, err)
		}
		// If there is no such object, the API server will find that too.
		if update == nil || !v.matches(t, update) {
			return engine.Verdict{}, nil
		}
		return t.Policy.Validate(ctx, v.request.Resource, update, v.Cluster, engine.Turn{Entered: v.hasEntered(t, update)})
	})
}

func (v *validation) bindingAsUpdate(ctx context.Context, _ *turn) (*engine.Request, error) {
	stored, err := v.readOnce(ctx, resource.Selection{Resource: resource.Pods}, v.request.Namespace, v.request.Name())
	if stored == nil {
		return nil, err
	}
	bound := stored.Clone()
	for _, part := range []string{"labels", "annotations"} {
		for _, value := range v.request.Object.At("metadata", part).Children() {
			bound.Ensure("metadata", part).Set(value.Key(), value)
		}
	}
	return v.request.AsUpdateOf(resource.Pods, bound, stored), nil
}

func (v *validation) scalingAsUpdate(ctx context.Context, t *turn) (*engine.Request, error) {
	r, guard := v.request, t.claims[0].guard
	of := resource.Selection{Resource: guard.Parent, Version: r.Fields.At("resource", "version").Str()}
	kind, replicas, err := v.scalingOf(ctx, of)
	isAboutRequests := slices.ContainsFunc(t.Policy.Rules[r.Resource], (*engine.Rule).IsAboutTheRequest)
	readsReplicas := slices.ContainsFunc(guard.Paths, func(path []string) bool { return jsontree.Overlap(path, replicas) })
	if err != nil || (!isAboutRequests && !readsReplicas) {
		return nil, err
	}
	// Most such rules read nothing that the request does not tell.
	stored := jsontree.Literal("{}")
	stored.Set("apiVersion", jsontree.Text(schema.GroupVersion{Group: of.Resource.Group, Version: of.Version}.String()))
	stored.Set("kind", jsontree.Text(kind))
	stored.Ensure("metadata").Set("name", jsontree.Text(r.Name()))
	stored.Get("metadata").Set("namespace", jsontree.Text(r.Namespace))
	isUntold := func(path []string) bool { return !slices.Equal(path, replicas) && stored.At(path...).Str() == "" }
	if slices.ContainsFunc(guard.Paths, isUntold) {
		if stored, err = v.readOnce(ctx, of, r.Namespace, r.Name()); stored == nil {
			return nil, err
		}
	}
	scaledAs := func(scale *jsontree.Node) *jsontree.Node {
		workload, last := stored.Clone(), len(replicas)-1
		workload.Ensure(replicas[:last]...).Set(replicas[last], cmp.Or(scale.At("spec", "replicas"), jsontree.Literal("0")))
		return workload
	}
	return r.AsUpdateOf(guard.Parent, scaledAs(r.Object), scaledAs(r.OldObject)), nil
}

// scalingOf returns a resource's kind, and the path that scaling changes in it.
func (v *validation) scalingOf(ctx context.Context, of resource.Selection) (kind string, replicas []string, _ error) {
	if t, builtin := of.Resource.Builtin(); builtin {
		return t.Kind, []string{"spec", "replicas"}, nil
	}
	definition, err := v.readOnce(ctx, resource.Selection{Resource: resource.CRDs}, "", of.Resource.String())
	scale := definition.At("spec", "versions").Find("name", of.Version).At("subresources", "scale")
	return cmp.Or(definition.At("spec", "names", "kind").Str(), v.Cluster.Kind(of.Resource)),
		strings.Split(strings.TrimPrefix(cmp.Or(scale.Get("specReplicasPath").Str(), "spec.replicas"), "."), "."), err
}

func (v *validation) readOnce(ctx context.Context, of resource.Selection, namespace, name string) (*jsontree.Node, error) {
	if object, known := v.read[of.Resource]; known {
		return object, nil
	}
	text, err := v.Cluster.Get(ctx, of, namespace, name)
	if err != nil {
		return nil, fmt.Errorf("reading %s %q: %w", of.Resource, name, err)
	}
	var object *jsontree.Node
	if text != "" {
		if object, err = jsontree.Parse(text); err != nil {
			return nil, err
		}
	}
	if v.read == nil {
		v.read = map[resource.Name]*jsontree.Node{}
	}
	v.read[of.Resource] = object
	return object, nil
}
