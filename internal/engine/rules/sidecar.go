package rules

import (
	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/fragment"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

// Sidecar adds a container and its volumes.
type Sidecar struct {
	Container *fragment.Fragment
	// Volumes may be nil.
	Volumes *fragment.Fragment
	// Native makes it an init container that restarts.
	Native bool
	// First puts it before the Pod's own containers.
	First bool
}

// Writes returns the spec.
func (*Sidecar) Writes() []string { return []string{"spec"} }

func compileSidecar(c *compiler, source *ruleSource) (Action, error) {
	if err := c.needPod("a sidecar"); err != nil {
		return nil, yamldoc.Errorf(source.body, "%w", err)
	}
	s := &Sidecar{Native: true}
	if err := source.readOptions(yamldoc.Fields{"first": yamldoc.Bool(&s.First)}); err != nil {
		return nil, err
	}
	return s, yamldoc.Fields{
		"native": yamldoc.Bool(&s.Native),
		"container": func(node *yaml.Node) (err error) {
			if s.Container, err = c.compileFragment(node, shape.Container()); err != nil {
				return err
			}
			return checkSidecarContainer(node, yamldoc.Get(source.body, "native"))
		},
		"volumes": func(node *yaml.Node) (err error) {
			s.Volumes, err = c.compileFragment(node, shape.PodSpec().Field("volumes"))
			return err
		},
	}.Read(source.body, "container")
}

func checkSidecarContainer(container, native *yaml.Node) error {
	restart := yamldoc.Get(container, "restartPolicy")
	switch {
	case container.Kind != yaml.MappingNode: // an expression, which is checked when it runs
		return nil
	case yamldoc.Get(container, "name") == nil || yamldoc.Get(container, "image") == nil:
		return yamldoc.Errorf(container, "the container needs a name and an image")
	case restart != nil && (restart.Value != "Always" || (native != nil && native.Value != "true")):
		return yamldoc.Errorf(restart, "leave restartPolicy out; native decides it")
	default:
		return nil
	}
}
