package mutate

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"sync"

	"graft.sh/graft/internal/engine/rules"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/image"
	"graft.sh/graft/internal/kube/pod"
)

func (r *run) rewriteImages(action *rules.Images, t target) {
	if r.rule.EachContainer {
		r.rewriteImage(action, pod.ImageOf(t.node))
		return
	}
	for _, container := range r.containers(t.node) {
		if t.changeable == nil || container.changeable.Has("image") {
			r.rewriteImage(action, pod.ImageOf(container.node))
		}
	}
	if !t.changeable.Has("spec") {
		return
	}
	for _, template := range r.templates(t.node) {
		for _, volume := range pod.VolumeImages(template.Get("spec")) {
			r.rewriteImage(action, volume)
		}
	}
}

func (r *run) rewriteImage(action *rules.Images, at pod.Image) {
	name := at.Name()
	if name == "" || action.Keeps(name) || r.isHeld(at) {
		return
	}
	mirrored, isName := action.Mirrors.Rewrite(name)
	switch pinned := action.Pin(mirrored); {
	case !isName:
		r.warnf("%.80q is not an image name, and is left as it is", name)
	case pinned == name:
		if r.request.Mirrored != nil && action.Mirrors.Serves(name) {
			r.request.Mirrored(name, name)
		}
	case at.IsNeverPulled():
		r.warnf("%.80q is left as it is: it is never pulled, and the node knows it by that name", name)
	case image.IsID(name):
		r.warnf("%.19q is left as it is: it is the ID of an image on the node", name)
	default:
		at.Holder.Set(at.Field, jsontree.Text(pinned))
		if r.request.Mirrored != nil {
			r.request.Mirrored(name, pinned)
		}
		if action.Record {
			if r.originals == nil {
				r.originals = map[*jsontree.Node]original{}
			}
			r.originals[at.Holder] = original{name, mirrored == name}
		}
	}
}

// isHeld reports whether an update must leave an image as it is. The hold would see to that, but not to the record.
func (r *run) isHeld(at pod.Image) bool {
	return r.hold != nil && !r.leeway.Fields.Has("spec") &&
		slices.ContainsFunc(pod.Images(pod.Spec(r.request.OldObject)), func(stored pod.Image) bool {
			return stored.Key() == at.Key() && stored.Name() == at.Name()
		})
}

var plainRecord = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pod.PlainRecord) })

// An original is the name that an image had before the present rule.
type original struct {
	name string
	// onlyPinned is set if the rule only added a digest. An earlier request may have brought it to the mirror.
	onlyPinned bool
}

// recordOriginals writes down the names that the present rule has rewritten. It keeps what is recorded of the
// other images, which an earlier pass or request may have rewritten.
func (r *run) recordOriginals() {
	defer clear(r.originals)
	if len(r.originals) == 0 || !r.leeway.Fields.Has("metadata") {
		return
	}
	for _, template := range r.templates(r.request.Object) {
		recorded, record, changed := pod.Originals(template), map[string]string{}, false
		if len(recorded) > 0 && !plainRecord().MatchString(template.At("metadata", "annotations", pod.OriginalImages).Str()) {
			clear(recorded)
		}
		for _, at := range pod.Images(template.Get("spec")) {
			was, rewritten := r.originals[at.Holder]
			name := cmp.Or(was.name, recorded[at.Key()])
			if was.onlyPinned && image.IsMoved(recorded[at.Key()], was.name) {
				name = recorded[at.Key()]
			}
			if name != "" {
				record[at.Key()] = name
			}
			changed = changed || rewritten
		}
		if changed {
			text, _ := json.Marshal(record) // strings always marshal
			template.Ensure("metadata", "annotations").Set(pod.OriginalImages, jsontree.Text(string(text)))
		}
	}
}
