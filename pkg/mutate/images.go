package mutate

import (
	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/image"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/yamldoc"
)

func compileImages(c *compiler, source *ruleSource) (step, error) {
	if err := c.needPod("images"); err != nil {
		return step{}, yamldoc.Errorf(source.body, "%w", err)
	}
	if source.each != nil && source.each.Value != "containers" {
		return step{}, yamldoc.Errorf(source.each, "with images, each can only be containers")
	}
	var mirrors image.Mirrors
	err := yamldoc.Entries(func(from, to *yaml.Node) error {
		return yamldoc.Scalar(func(to string) error { return mirrors.Add(from.Value, to) })(to)
	})(source.body)

	rewrite := func(r *run, holder *jsontree.Node, field string) {
		name := holder.Get(field).Str()
		if mirrored, ok := mirrors.Rewrite(name); !ok && name != "" {
			r.warnf("%.80q is not an image name, and is left as it is", name)
		} else if mirrored != name {
			holder.Set(field, jsontree.Text(mirrored))
		}
	}
	if source.each != nil {
		return step{fields: []string{"image"}, apply: func(r *run, t target) error {
			rewrite(r, t.node, "image")
			return nil
		}}, err
	}
	return step{apply: func(r *run, t target) error {
		for _, container := range r.containers(t.node) {
			if container.allows("image") {
				rewrite(r, container.node, "image")
			}
		}
		if t.allows("spec") {
			for _, volume := range pod.Spec(t.node).Get("volumes").Items() {
				rewrite(r, volume.Get("image"), "reference")
			}
		}
		return nil
	}}, err
}
