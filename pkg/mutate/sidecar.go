package mutate

import (
	"cmp"
	"errors"
	"fmt"

	"graft.sh/graft/internal/engine/merge"
	"graft.sh/graft/internal/engine/rules"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/shape"
)

var restartAlways = jsontree.Constant(`"Always"`)

func (r *run) addSidecar(s *rules.Sidecar, t target) error {
	templates := []*jsontree.Node{t.node}
	if !r.rule.EachTemplate {
		templates = r.templates(r.request.Object)
	}
	if len(templates) == 0 {
		return skipped("skipped: the object has no pod template")
	}
	edits := t.node.Edits()
	var skip error
	for _, template := range templates {
		skip = r.addSidecarTo(s, template.Get("spec"))
		if _, isSkip := errors.AsType[skipped](skip); skip != nil && (!isSkip || r.outcome == Refused) {
			return skip
		}
	}
	if len(templates) > 1 && t.node.Edits() != edits {
		return nil // some template got it
	}
	return skip
}

func (r *run) addSidecarTo(s *rules.Sidecar, spec *jsontree.Node) error {
	if pod.IsWindows(spec) {
		r.warnf("no sidecar for a Windows Pod")
		return skipped("skipped: a Windows Pod")
	}
	container, err := s.Container.Render(&r.vars)
	if err != nil {
		return err
	}
	name := container.Get("name").Str()
	if name == "" || container.Get("image").Str() == "" {
		return errors.New("the container came out with no name or no image")
	}
	if pod.Container(spec, name) != nil {
		return skipped("nothing to change: the Pod has container " + name)
	}
	if err := cmp.Or(r.noteWritten(container), r.addVolumes(s, spec)); err != nil {
		return err
	}
	list := pod.Regular
	// A plain sidecar would keep a Pod that is meant to finish running for ever.
	if restart := spec.Get("restartPolicy").Str(); s.Native || restart == "Never" || restart == "OnFailure" {
		list = pod.Init
	}
	if s.First {
		container = r.frontSoFar().Put(spec, list, container)
	} else {
		container = spec.Append(list, container)
	}
	if list == pod.Init {
		container.Set("restartPolicy", restartAlways)
	}
	r.additions = append(r.additions, addition{merge.Addition{Node: container}, r.rule})
	return nil
}

func (r *run) addVolumes(s *rules.Sidecar, spec *jsontree.Node) error {
	if s.Volumes == nil {
		return nil
	}
	volumes, err := s.Volumes.Render(&r.vars)
	if err != nil {
		return err
	}
	if err := r.noteWritten(volumes); err != nil {
		return err
	}
	for _, volume := range volumes.Items() {
		name := volume.Get("name").Str()
		switch existing := spec.Get("volumes").Find("name", name); {
		case existing == nil:
			spec.Append("volumes", volume)
		case apiserver.Stores(shape.PodSpec().Field("volumes").Elem, existing, volume):
		case r.write.EditsOnlyMetadata(): // the object is older than the rule, and must not be stranded
			r.warnf("no sidecar: it needs the volume name %q, and a different volume has it", name)
			r.write.KeepAllButMetadata()
			return skipped("skipped: a volume's name is taken")
		default:
			return r.refuse(fmt.Sprintf("the sidecar needs the volume name %q, and a different volume has it; rename that one", name))
		}
	}
	return nil
}
