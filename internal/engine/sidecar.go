package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/fragment"
	"graft.sh/graft/internal/engine/merge"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/image"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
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

	// name is the container's, as it is written.
	name string
}

// An Injected is the sidecar of one rule, in one spec.
type Injected struct {
	sidecar *Sidecar
	spec    *jsontree.Node
	name    string
}

// Writes returns the spec.
func (*Sidecar) Writes() []string { return []string{"spec"} }

func compileSidecar(c *compiler, source *ruleSource) (Action, error) {
	if err := c.needPod("a sidecar"); err != nil {
		return nil, yamldoc.Errorf(source.body, "%w", err)
	}
	s := &Sidecar{Native: true}
	c.mayBeUnfilled = true
	if err := source.readOptions(yamldoc.Fields{"first": yamldoc.Bool(&s.First)}); err != nil {
		return nil, err
	}
	return s, yamldoc.Fields{
		"native": yamldoc.Bool(&s.Native),
		"container": func(node *yaml.Node) (err error) {
			if s.Container, err = c.compileFragment(node, shape.Container()); err != nil {
				return err
			}
			if name := yamldoc.Get(node, "name"); name != nil {
				s.name = name.Value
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
	case restart != nil && (restart.Value != "Always" || yamldoc.IsFalse(native)):
		return yamldoc.Errorf(restart, "leave restartPolicy out; native decides it")
	default:
		return nil
	}
}

var restartAlways = jsontree.Constant(`"Always"`)

func (s *Sidecar) apply(r *run, t target) error {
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

func (r *run) addSidecarTo(s *Sidecar, spec *jsontree.Node) error {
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
	isNew := !slices.Contains(r.Sidecars, Injected{s, spec, name})
	if isNew {
		r.injected = append(r.injected, Injected{s, spec, name})
	}
	if isThere := pod.Container(spec, name) != nil; isThere && isNew {
		return r.takeOver(s, spec, container)
	} else if isThere {
		return nil
	}
	if err := cmp.Or(r.noteWritten(container), r.addVolumes(s, spec)); err != nil {
		return err
	}
	r.additions = append(r.additions, addition{merge.Addition{Node: r.place(s, spec, s.listIn(spec), container)}, r.rule})
	return nil
}

// listIn returns the list that the sidecar belongs in. A plain one would keep a Pod that is meant to finish running for ever.
func (s *Sidecar) listIn(spec *jsontree.Node) string {
	if restart := spec.Get("restartPolicy").Str(); s.Native || restart == "Never" || restart == "OnFailure" {
		return pod.Init
	}
	return pod.Regular
}

// place puts a copy of a container in a list, and returns that.
func (r *run) place(s *Sidecar, spec *jsontree.Node, list string, container *jsontree.Node) *jsontree.Node {
	if s.First {
		container = r.frontSoFar().Put(spec, list, container)
	} else {
		container = spec.Append(list, container)
	}
	if list == pod.Init {
		container.Set("restartPolicy", restartAlways)
	}
	return container
}

// takeOver is for a Pod that has a container with the sidecar's name. That may be the sidecar from an earlier call,
// or the user's way to go without one. A manifest that is applied again can bring it back beside the one that was moved.
func (r *run) takeOver(s *Sidecar, spec, wanted *jsontree.Node) error {
	name, list := wanted.Get("name").Str(), s.listIn(spec)
	var stored *jsontree.Node
	if r.isSpecHeld() {
		stored = pod.Container(pod.Spec(r.request.OldObject), name)
	}
	names := NamesOf(wanted.Get("image").Str(), r.Mirrors)
	own := slices.DeleteFunc([]*jsontree.Node{spec.Get(pod.Init).Find("name", name), spec.Get(pod.Regular).Find("name", name)},
		func(container *jsontree.Node) bool { return container == nil })
	for _, container := range own {
		brought := container.Get("image").Str()
		isSame := func(known string) bool { return image.SameRepository(brought, known) }
		if slices.ContainsFunc(names, isSame) || jsontree.Equal(container.Get("image"), stored.Get("image")) {
			continue
		}
		// If later rules give the sidecar that very image, it is their doing in an earlier call.
		r.object(fmt.Sprintf("the sidecar needs the container name %q, and one with another image has it; rename that one", name),
			func() bool { return pod.Container(spec, name).Get("image").Str() == brought })
	}
	switch {
	case len(own) == 0:
		return skipped("nothing to change: a debug container has the name " + name)
	case stored != nil:
		list = stored.Parent().Key()
	case own[len(own)-1].Parent().Key() == pod.Regular && len(spec.Get(pod.Regular).Items()) == 1:
		list = pod.Regular // a Pod needs one
	}
	container := r.settleIn(s, spec, list, own, stored != nil)
	if !slices.Contains(names, container.Get("image").Str()) {
		container.Set("image", wanted.Get("image"))
	}
	for _, field := range []string{"command", "args"} {
		if value := wanted.Get(field); len(value.Items()) > 0 {
			container.Set(field, value)
		} else {
			container.Get(field).Remove()
		}
	}
	return nil
}

// settleIn leaves one of some containers, in the sidecar's place, and returns it.
func (r *run) settleIn(s *Sidecar, spec *jsontree.Node, list string, own []*jsontree.Node, isStored bool) *jsontree.Node {
	container := spec.Get(list).Find("name", own[0].Get("name").Str())
	isPlaced := container != nil && (!s.First || isStored || r.isInFront(container))
	if len(own) > 1 && !isStored { // the one in the other list is what the user has written
		container, isPlaced = own[1-slices.Index(own, container)], false
	}
	for _, other := range own {
		if !isPlaced || other != container {
			other.Remove()
		}
	}
	if !isPlaced {
		container = r.place(s, spec, list, cmp.Or(container, own[0]))
	}
	if !isPlaced || !isStored {
		container.Get("restartPolicyRules").Remove()
		if list == pod.Init {
			container.Set("restartPolicy", restartAlways)
		} else {
			container.Get("restartPolicy").Remove()
		}
	}
	if s.First {
		r.frontSoFar()[container] = true
	}
	return container
}

// isInFront reports whether all that stands before a container is what rules would put there.
func (r *run) isInFront(container *jsontree.Node) bool {
	list, rules := container.Parent(), r.policy.Rules[r.request.Resource]
	earlier, before := rules[:slices.Index(rules, r.rule)], list.Items()[:slices.Index(list.Items(), container)]
	return !slices.ContainsFunc(before[min(r.frontSoFar().End(list), len(before)):], func(other *jsontree.Node) bool {
		name := other.Get("name").Str()
		// The sidecars of earlier rules are in the front already.
		isEarliers := slices.ContainsFunc(earlier, func(rule *Rule) bool { return rule.mergesFirst(name) })
		return !isEarliers && (r.LaterPutsFirst == nil || !r.LaterPutsFirst(name))
	})
}

// PutsFirst reports whether one of the policy's rules for a resource puts a container of some name first.
func (p *Policy) PutsFirst(of resource.Name, container string) bool {
	return !p.Warn && slices.ContainsFunc(p.Rules[of], func(rule *Rule) bool {
		sidecar, isSidecar := rule.Action.(*Sidecar)
		return rule.mergesFirst(container) || (isSidecar && sidecar.First && sidecar.name == container)
	})
}

func (r *run) addVolumes(s *Sidecar, spec *jsontree.Node) error {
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
		case !existing.Added() && jsontree.Includes(existing, volume) && spec.AsParsed().Get("volumes").Find("name", name) == nil:
			// It is an earlier policy's, and another has added to it.
		case r.isSpecHeld():
			return skipped("skipped: a volume's name is taken")
		default:
			return r.refuse(fmt.Sprintf("the sidecar needs the volume name %q, and a different volume has it; rename that one", name))
		}
	}
	return nil
}
