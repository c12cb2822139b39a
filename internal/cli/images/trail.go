package images

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/image"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// A trail follows the images of one object, through its own admission and that of its Pods.
type trail struct {
	*Inventory
	// namespace is that of the Pods.
	usedBy, namespace string
	// unlisted are the containers and volumes to leave out.
	unlisted []string
	// origins holds the names that each name was rewritten from, and mirrored those that an images rule has had.
	origins  map[string][]string
	mirrored map[string]bool
}

func (t *trail) follow(ctx context.Context, request admit.Submission) {
	t.origins, t.mirrored = map[string][]string{}, map[string]bool{}
	admitted := t.admit(ctx, request)
	if resource.Parent(request.Resource) == resource.Pods {
		t.collect(admitted)
		return
	}
	for _, spec := range podSpecs(admitted) {
		created := podOf(admitted, spec, t.namespace)
		request := admit.Submission{
			Resource: resource.Pods, Namespace: t.namespace, Object: created.Submitted.JSON(), User: created.Creator,
		}
		t.collect(t.admit(ctx, request))
	}
}

// podOf returns the Pod that a controller would make of one of an object's specs.
func podOf(object, spec *jsontree.Node, namespace string) *pod.Creation {
	workload := object
	if pod.Spec(object) != spec || pod.Template(object) == object {
		workload = jsontree.Literal("{}")
		for _, key := range []string{"apiVersion", "kind", "metadata"} {
			workload.Set(key, object.Get(key))
		}
		if own := workload.Ensure("spec", "template").Set("spec", spec); own.Get(pod.Regular).Kind() != jsontree.Array {
			own.Set(pod.Regular, jsontree.Literal("[]")) // the operator adds those
		}
		workload.At("spec", "template").Set("metadata", spec.Parent().Get("metadata"))
	}
	created := pod.CreatedBy(workload, namespace)
	created.Submitted.At("metadata", "ownerReferences").Remove() // they name what does not exist
	apiserver.Default(resource.Pods, created.Submitted)
	return created
}

func (t *trail) admit(ctx context.Context, request admit.Submission) *jsontree.Node {
	before := jsontree.Literal(request.Object)
	if t.exclude.Has(request.Namespace) {
		return before
	}
	request.Mirrored = func(from, to string) {
		t.mirrored[to] = t.mirrored[to] || from == to || !strings.HasPrefix(to, from+"@")
		t.noteOrigin(from, to)
	}
	result := t.chain.Foresee(ctx, request)
	for _, failed := range result.Faults() {
		t.Gaps = append(t.Gaps, fmt.Sprintf("%s: %v", t.usedBy, failed.Fault))
	}
	for _, denial := range result.Denials() { // the later policies have not run
		t.Gaps = append(t.Gaps, fmt.Sprintf("%s: %s", t.usedBy, denial))
	}
	after := jsontree.Literal(result.Object)
	t.noteOtherRewrites(before, after)
	return after
}

func (t *trail) noteOrigin(from, to string) {
	if from != to && !slices.Contains(t.origins[to], from) {
		t.origins[to] = append(t.origins[to], from)
	}
}

// noteOtherRewrites finds the images that a rule such as set has moved. If it has chosen another image,
// to copy the first over that would be wrong.
func (t *trail) noteOtherRewrites(before, after *jsontree.Node) {
	earlier := podSpecs(before)
	for i, spec := range podSpecs(after) {
		if i >= len(earlier) {
			return
		}
		// Such a name is what a rule chose, and an images rule then rewrote.
		isNew := func(name string) bool {
			return !slices.ContainsFunc(pod.Images(earlier[i]), func(at pod.Image) bool { return at.Name() == name })
		}
		for _, container := range pod.Containers(spec) {
			name, was := container.Get("image").Str(), pod.Container(earlier[i], container.Get("name").Str()).Get("image").Str()
			known := t.sources(name, 0)
			isExplained := t.origins[name] != nil && (slices.Contains(known, was) || slices.ContainsFunc(known, isNew))
			if !isExplained && image.IsMoved(was, name) {
				t.noteOrigin(was, name)
			}
		}
	}
}

// sources returns the names that a name was first written as.
func (t *trail) sources(name string, depth int) (names []string) {
	if t.origins[name] == nil || depth > len(t.origins) {
		return []string{name}
	}
	for _, from := range t.origins[name] {
		names = append(names, t.sources(from, depth+1)...)
	}
	return names
}

func (t *trail) collect(admitted *jsontree.Node) {
	for _, at := range pod.Images(pod.Spec(admitted)) {
		destination, isName := image.Parse(at.Name())
		if !isName && at.Name() != "" {
			t.Gaps = append(t.Gaps, fmt.Sprintf("%s: %.80q is not an image name; give the file with its value filled in",
				t.usedBy, at.Name()))
		}
		if !isName || at.IsNeverPulled() || image.IsID(at.Name()) || slices.Contains(t.unlisted, at.Key()) {
			continue
		}
		for _, written := range t.sources(at.Name(), 0) {
			source, _ := image.Parse(written)
			found := Image{Destination: destination.Full(), UsedBy: t.usedBy}
			if source.Digest == "" {
				found.Unpinned = source.Full()
			}
			source.Digest = destination.Digest // that of a pin, so that the copy is of those very bytes
			found.Source = source.Full()
			found.AtMirror = t.mirrored[at.Name()] || found.Source != found.Destination
			key := [2]string{found.Source, found.Destination}
			if earlier, known := t.images[key]; known {
				found = earlier
			}
			if where := placementOf(pod.Spec(admitted)); !slices.Contains(found.placements, where) {
				found.placements = append(found.placements, where)
			}
			t.images[key] = found
		}
	}
}
