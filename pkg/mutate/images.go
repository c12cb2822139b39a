package mutate

import (
	"graft.sh/graft/internal/engine/rules"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/image"
)

func (r *run) rewriteImages(action *rules.Images, t target) {
	if r.rule.EachContainer {
		r.rewriteImage(action, t.node, "image", "imagePullPolicy")
		return
	}
	for _, container := range r.containers(t.node) {
		if t.changeable == nil || container.changeable.Has("image") {
			r.rewriteImage(action, container.node, "image", "imagePullPolicy")
		}
	}
	if !t.changeable.Has("spec") {
		return
	}
	for _, template := range r.templates(t.node) {
		for _, volume := range template.At("spec", "volumes").Items() {
			r.rewriteImage(action, volume.Get("image"), "reference", "pullPolicy")
		}
	}
}

func (r *run) rewriteImage(action *rules.Images, holder *jsontree.Node, field, pullPolicy string) {
	name := holder.Get(field).Str()
	switch mirrored, isName := action.Mirrors.Rewrite(name); {
	case !isName && name != "":
		r.warnf("%.80q is not an image name, and is left as it is", name)
	case mirrored == name:
	case holder.Get(pullPolicy).Str() == "Never":
		r.warnf("%.80q is left as it is: it is never pulled, and the node knows it by that name", name)
	case image.IsID(name):
		r.warnf("%.19q is left as it is: it is the ID of an image on the node", name)
	default:
		holder.Set(field, jsontree.Text(mirrored))
	}
}
