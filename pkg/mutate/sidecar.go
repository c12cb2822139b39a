package mutate

import (
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/fragment"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

type sidecar struct {
	container, volumes *fragment.Fragment
	native             bool
}

func compileSidecar(c *compiler, source *ruleSource) (step, error) {
	if err := c.needPod("a sidecar"); err != nil {
		return step{}, yamldoc.Errorf(source.body, "%w", err)
	}
	s := &sidecar{native: true}
	err := yamldoc.Fields{
		"native": yamldoc.Bool(&s.native),
		"container": func(node *yaml.Node) (err error) {
			if s.container, err = c.compileFragment(node, shape.Container()); err != nil || node.Kind != yaml.MappingNode {
				return err
			}
			if yamldoc.Get(node, "name") == nil || yamldoc.Get(node, "image") == nil {
				return yamldoc.Errorf(node, "the container needs a name and an image")
			}
			if restart := yamldoc.Get(node, "restartPolicy"); restart != nil {
				if native := yamldoc.Get(source.body, "native"); restart.Value != "Always" || (native != nil && native.Value != "true") {
					return yamldoc.Errorf(restart, "leave restartPolicy out; native decides it")
				}
			}
			return nil
		},
		"volumes": func(node *yaml.Node) (err error) {
			s.volumes, err = c.compileFragment(node, shape.PodSpec().Field("volumes"))
			return err
		},
	}.Read(source.body, "container")
	return step{apply: s.inject, fields: []string{"spec"}}, err
}

var restartAlways = jsontree.Constant(`"Always"`)

func (s *sidecar) inject(r *run, _ target) error {
	spec := pod.Spec(r.request.Object)
	if spec == nil {
		return skipped("skipped: the object has no pod template")
	}
	if pod.IsWindows(spec) {
		r.warnf("no sidecar for a Windows Pod")
		return skipped("skipped: a Windows Pod")
	}
	container, err := s.container.Render(&r.vars)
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
	if err := s.addVolumes(r, spec); err != nil {
		return err
	}
	// A plain sidecar would keep a Pod that is meant to finish running for ever.
	if restart := spec.Get("restartPolicy").Str(); s.native || restart == "Never" || restart == "OnFailure" {
		spec.Append(pod.Init, container).Set("restartPolicy", restartAlways)
	} else {
		spec.Append(pod.Regular, container)
	}
	return nil
}

func (s *sidecar) addVolumes(r *run, spec *jsontree.Node) error {
	if s.volumes == nil {
		return nil
	}
	volumes, err := s.volumes.Render(&r.vars)
	if err != nil {
		return err
	}
	for _, volume := range volumes.Items() {
		name := volume.Get("name").Str()
		switch existing := spec.Get("volumes").Find("name", name); {
		case existing == nil:
			spec.Append("volumes", volume)
		case shape.PodSpec().Field("volumes").Elem.Stores(existing, volume):
		case r.request.releasing():
			return fmt.Errorf("there is a different volume %q", name)
		default:
			return r.refuse(fmt.Sprintf("the sidecar needs the volume name %q, and a different volume has it; rename that one", name))
		}
	}
	return nil
}
