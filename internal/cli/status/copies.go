package status

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/control/list"
	"graft.sh/graft/internal/display"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/serve/copies"
)

// noteLeftCopies lists the copies that no longer follow a source. It does not fail the check, since Pods may be using them.
func (in *inspection) noteLeftCopies(ctx context.Context, c *Check, inForce []*engine.Policy) {
	const most = 10
	for _, of := range []resource.Name{resource.ConfigMaps, resource.Secrets} {
		left, err := in.findLeftCopies(ctx, of, inForce)
		if apierrors.IsForbidden(err) {
			c.notef("not checked for copies that are left over: you may not list %s in all namespaces", of)
		} else if err != nil {
			c.notef("not checked for copies that are left over: %v", err)
		}
		groups := slices.SortedFunc(maps.Keys(left), func(a, b leftover) int {
			return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.why, b.why))
		})
		for _, group := range groups[:min(len(groups), most)] {
			c.notef("warning: copies of %s/%s are left in %s: %s", of, group.name, display.Some(left[group], 3), display.Line(group.why))
		}
		if len(groups) > 0 {
			c.notef("to see all copies of %s: kubectl get %[1]s -A -l %s=%s", of, copies.FromLabel, in.Namespace)
		}
	}
}

// A leftover is the name of some copies, and why they no longer follow.
type leftover struct{ name, why string }

// findLeftCopies returns the namespaces of each leftover.
func (in *inspection) findLeftCopies(ctx context.Context, of resource.Name, inForce []*engine.Policy) (map[leftover][]string, error) {
	sources, left := map[string]bool{}, map[leftover][]string{}
	err := in.eachLabelled(ctx, of, in.Namespace, policy.CopyLabel+"=true", func(source *metav1.ObjectMeta) { sources[source.Name] = true })
	if err != nil {
		return nil, err
	}
	return left, in.eachLabelled(ctx, of, metav1.NamespaceAll, copies.FromLabel+"="+in.Namespace, func(found *metav1.ObjectMeta) {
		madeFor := found.Annotations[copies.ForAnnotation]
		keeps := func(p *engine.Policy) bool {
			return p.Name == madeFor && !p.Warn && slices.Contains(p.Copies, resource.Selection{Resource: of, Name: found.Name})
		}
		group := leftover{name: found.Name}
		switch {
		case found.Namespace == in.Namespace, madeFor == "":
			return
		case !slices.ContainsFunc(inForce, keeps):
			group.why = fmt.Sprintf("policy %.63q no longer copies it", madeFor)
		case !sources[found.Name]:
			group.why = "its source is gone, or lacks the label"
		case !copies.IsApplied(found):
			group.why = "someone else stored them, and Graft has not taken them over"
		default:
			return
		}
		left[group] = append(left[group], found.Namespace)
	})
}

// eachLabelled visits the metadata of some objects of the core group.
func (in *inspection) eachLabelled(
	ctx context.Context, of resource.Name, namespace, selector string, visit func(*metav1.ObjectMeta),
) error {
	for options := (metav1.ListOptions{LabelSelector: selector, Limit: 500}); ; {
		request := in.Client.CoreV1().RESTClient().Get().NamespaceIfScoped(namespace, namespace != "").Resource(of.Resource)
		page, err := list.Each(ctx, request, list.Metadata, options, func(object *metav1.PartialObjectMetadata) error {
			visit(&object.ObjectMeta)
			return nil
		})
		if options.Continue = page.Continue; err != nil || page.Continue == "" {
			return err
		}
	}
}
