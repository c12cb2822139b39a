package mutate

import (
	"graft.sh/graft/internal/engine/rules"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
)

func (r *run) rewriteImages(action *rules.Images, t target) {
	if r.rule.EachContainer {
		r.rewriteImage(action, t.node, "image")
		return
	}
	for _, container := range r.containers(t.node) {
		if container.changeable.Has("image") {
			r.rewriteImage(action, container.node, "image")
		}
	}
	if t.changeable.Has("spec") {
		for _, volume := range pod.Spec(t.node).Get("volumes").Items() {
			r.rewriteImage(action, volume.Get("image"), "reference")
		}
	}
}

func (r *run) rewriteImage(action *rules.Images, holder *jsontree.Node, field string) {
	name := holder.Get(field).Str()
	switch mirrored, isName := action.Mirrors.Rewrite(name); {
	case !isName && name != "":
		r.warnf("%.80q is not an image name, and is left as it is", name)
	case mirrored != name:
		holder.Set(field, jsontree.Text(mirrored))
	}
}
