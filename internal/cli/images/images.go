// Package images finds the images that Pods would pull under some policies, and where each comes from.
package images

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/image"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// An Image is one that Pods would pull. Its names are spelled out.
type Image struct {
	// Source is where to copy it from. It equals Destination if no policy rewrites the name.
	Source, Destination string
	// Unpinned is the name under which a pin for it is listed. It is empty if its manifest gives a digest.
	Unpinned string
	// AtMirror is set if a policy puts it at a mirror, or finds it there.
	AtMirror bool
	// UsedBy names the first object that has it.
	UsedBy string
}

// An Inventory collects the images of objects.
type Inventory struct {
	chain   admit.Chain
	exclude resource.Exclusions
	images  map[[2]string]Image
	// Gaps say why the list may lack some.
	Gaps []string
}

// newInventory returns an empty one. It takes each policy as if it were enforced.
func newInventory(policies []*engine.Policy, cluster engine.Cluster, exclude resource.Exclusions) *Inventory {
	return &Inventory{
		chain: admit.Chain{Set: admit.NewSet(policies...).Enforced(), Cluster: cluster}, exclude: exclude, images: map[[2]string]Image{},
	}
}

// Images returns them sorted. One that is only known at the mirror is left out if its source is known too.
// So are sources that share a destination, since the copy of one would overwrite the other; clashes names those.
func (v *Inventory) Images() (images []Image, clashes []string) {
	sources := map[string][]string{}
	all := slices.SortedFunc(maps.Values(v.images), func(a, b Image) int {
		return cmp.Or(strings.Compare(a.Source, b.Source), strings.Compare(a.Destination, b.Destination))
	})
	for _, i := range all {
		if i.Source != i.Destination {
			sources[i.Destination] = append(sources[i.Destination], i.Source)
		}
	}
	for _, i := range all {
		switch from := sources[i.Destination]; {
		case i.Source == i.Destination && from != nil:
		case len(from) > 1 && !strings.Contains(i.Destination, "@"):
			clashes = append(clashes, fmt.Sprintf("%s: %s is not the only source of %s", i.UsedBy, i.Source, i.Destination))
		default:
			images = append(images, i)
		}
	}
	return images, clashes
}

// add takes in an object, as if it were being created.
func (v *Inventory) add(ctx context.Context, request admit.Submission) {
	object := jsontree.Literal(request.Object)
	if request.Object == "" || len(podSpecs(object)) == 0 {
		return
	}
	name := cmp.Or(object.At("metadata", "name").Str(), object.At("metadata", "generateName").Str())
	t := trail{Inventory: v, usedBy: object.Get("kind").Str() + " " + strings.TrimPrefix(request.Namespace+"/"+name, "/")}
	t.follow(ctx, request)
	// A recorded original may be forged or out of date, so it adds to the list and takes nothing from it.
	if restoreOriginals(object) {
		request.Object = object.JSON()
		t.onlyRewritten = true
		t.follow(ctx, request)
	}
}

// podSpecs returns every part of an object that has containers, wherever a custom resource keeps those.
func podSpecs(value *jsontree.Node) (specs []*jsontree.Node) {
	if value.Get(pod.Regular).Kind() == jsontree.Array || value.Get(pod.Init).Kind() == jsontree.Array {
		return []*jsontree.Node{value}
	}
	for _, kid := range value.Children() {
		if kid.Key() != "status" && kid.Key() != "metadata" {
			specs = append(specs, podSpecs(kid)...)
		}
	}
	return specs
}

func restoreOriginals(object *jsontree.Node) (restored bool) {
	for _, spec := range podSpecs(object) {
		originals := pod.Originals(spec.Parent())
		for _, at := range pod.Images(spec) {
			if _, isName := image.Parse(originals[at.Key()]); isName {
				at.Holder.Set(at.Field, jsontree.Text(originals[at.Key()]))
				restored = true
			}
		}
	}
	return restored
}
