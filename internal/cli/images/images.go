// Package images finds the images that Pods would pull under some policies, and where each comes from.
package images

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

	// placements are those of its Pods.
	placements []placement
}

// An Inventory collects the images of objects.
type Inventory struct {
	chain   admit.Chain
	exclude resource.Exclusions
	// namespace is for objects that are in none.
	namespace string
	images    map[[2]string]Image
	// unproven are the images that an earlier policy seems to have moved, with what their Pods record as the Source.
	unproven []Image
	// Gaps say why the list may lack some.
	Gaps []string
	// Assumed are the namespaces that were taken to have no labels.
	Assumed []string
}

// newInventory returns an empty one. It takes each policy as if it were enforced.
func newInventory(policies []*engine.Policy, cluster engine.Cluster, exclude resource.Exclusions) *Inventory {
	return &Inventory{
		chain: admit.Chain{Set: admit.NewSet(policies...).Enforced(), Cluster: cluster}, exclude: exclude,
		namespace: metav1.NamespaceDefault, images: map[[2]string]Image{},
	}
}

// Images returns them sorted. One that is only known at the mirror is left out if its source is known too.
// So are sources that share a destination, since the copy of one would overwrite the other, and those
// that are only recorded. Clashes names them.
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
	listed := map[string]bool{}
	for _, i := range all {
		listed[i.Source] = true
	}
	for _, i := range v.unproven {
		if !listed[i.Source] {
			const unproven = "%s: no policy would give %s, and anyone can record that it came from %s; if it did, give that name in a file"
			clashes, listed[i.Source] = append(clashes, fmt.Sprintf(unproven, i.UsedBy, i.Destination, i.Source)), true
		}
	}
	return images, clashes
}

// add takes in an object, as if it were being created.
func (v *Inventory) add(ctx context.Context, request admit.Submission) {
	object := jsontree.Literal(request.Object)
	if request.Object == "" {
		return
	}
	name := cmp.Or(object.At("metadata", "name").Str(), object.At("metadata", "generateName").Str())
	t := trail{Inventory: v, usedBy: object.Get("kind").Str() + " " + strings.TrimPrefix(request.Namespace+"/"+name, "/")}
	// An object that is in no namespace has its Pods in some.
	t.namespace = cmp.Or(request.Namespace, v.namespace)
	t.followLoose(ctx, request.Resource, object)
	if len(podSpecs(object)) == 0 {
		return
	}
	t.restoreOriginals(object)
	request.Object = object.JSON()
	t.follow(ctx, request)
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

// restoreOriginals gives each image the name that it is recorded to have had. Anyone can forge the record, and the
// list is copied with an administrator's login. So it counts only if the policies make the real name of it.
func (t *trail) restoreOriginals(object *jsontree.Node) {
	mirrors := slices.Concat(t.chain.Mirrors(resource.Pods), t.chain.Mirrors(resource.ForKind(resource.KindOf(object).GroupKind())))
	for _, spec := range podSpecs(object) {
		originals := pod.Originals(spec.Parent())
		for _, at := range pod.Images(spec) {
			recorded, actual := originals[at.Key()], at.Name()
			unpinned, _, _ := strings.Cut(actual, "@")
			switch names := engine.NamesOf(recorded, mirrors); {
			case recorded == "" || recorded == actual:
			case slices.Contains(names, actual):
				at.Holder.Set(at.Field, jsontree.Text(recorded))
			case (image.IsMoved(recorded, actual) || image.IsMoved(recorded, unpinned)) && len(engine.NamesOf(actual, mirrors)) > 1:
				// The mirror has been renamed. To rewrite this name would put the new prefix before the old.
				source, _ := image.Parse(recorded)
				t.unproven = append(t.unproven, Image{Source: source.Full(), Destination: actual, UsedBy: t.usedBy})
				t.unlisted = append(t.unlisted, at.Key())
				at.Holder.Set(at.Field, jsontree.Text(recorded))
			}
		}
	}
}
