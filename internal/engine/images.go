package engine

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/image"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/yamldoc"
)

// Images points image names at mirrors.
type Images struct {
	Mirrors Mirrors
	// Keep has the names, and the prefixes that end in *, to leave alone.
	Keep []string
	// Pins holds digests, by the [image.Name.Full] name that an image has once it is rewritten.
	Pins map[string]string
	// Record notes the names that were rewritten in an annotation.
	Record bool

	fields []string
}

// Writes returns a container's image or, for a whole object, any field.
func (i *Images) Writes() []string { return i.fields }

func compileImages(c *compiler, source *ruleSource) (Action, error) {
	if err := c.needPod("images"); err != nil {
		return nil, yamldoc.Errorf(source.body, "%w", err)
	}
	if c.rule.EachItem != nil || c.rule.EachTemplate {
		return nil, yamldoc.Errorf(source.each, "with images, each can only be containers")
	}
	images := &Images{}
	if c.rule.EachContainer {
		images.fields = []string{"image"}
	}
	err := yamldoc.Map(func(from, to *yaml.Node) error {
		return yamldoc.Scalar(func(to string) error { return images.Mirrors.Add(from.Value, to) })(to)
	})(source.body)
	if err != nil {
		return nil, err
	}
	return images, source.readOptions(yamldoc.Fields{
		"keep":   yamldoc.AtMost(policy.MaxListed, yamldoc.List(yamldoc.Scalar(images.addKept))),
		"record": yamldoc.Bool(&images.Record),
		"pins": yamldoc.Map(func(name, digest *yaml.Node) error {
			return yamldoc.Scalar(func(digest string) error { return images.addPin(name.Value, digest) })(digest)
		}),
	})
}

// addKept takes a pattern in every way that it can be meant: as an image, and as a registry or a path with all under it.
func (i *Images) addKept(pattern string) error {
	prefix, isPrefix := strings.CutSuffix(pattern, "*")
	if prefix == "" || strings.Contains(prefix, "*") {
		return fmt.Errorf("%s is neither an image's name nor a prefix such as registry.k8s.io/*", yamldoc.Quote(pattern))
	}
	const probe = "x/x"
	if !isPrefix {
		prefix = strings.TrimSuffix(prefix, "/") + "/"
	}
	if name, ok := image.Parse(pattern); ok {
		pattern = name.Registry + "/" + name.Repository + name.Version()
	}
	i.Keep = appendNew(i.Keep, pattern)
	// A word with no dot and no slash is an official image, and not the account of that name.
	mayBePath := isPrefix || strings.ContainsAny(prefix[:len(prefix)-1], "./:") || prefix == "localhost/"
	if under, ok := image.Parse(prefix + probe); ok && mayBePath {
		i.Keep = appendNew(i.Keep, strings.TrimSuffix(under.Registry+"/"+under.Repository, probe)+"*")
	}
	return nil
}

func (i *Images) addPin(name, digest string) error {
	if parsed, ok := image.Parse(name); !ok || parsed.Digest != "" {
		return fmt.Errorf("%s is not the name and tag of an image", yamldoc.Quote(name))
	}
	mirrored, _ := i.Mirrors.Rewrite(name)
	pinned, ok := image.Parse(mirrored + "@" + digest)
	if !ok {
		return fmt.Errorf("%s is not a digest, which is sha256: and 64 hexadecimal digits", yamldoc.Quote(digest))
	}
	pinned.Digest = ""
	if other := i.Pins[pinned.Full()]; other != "" && other != digest {
		return fmt.Errorf("%s is pinned to two digests", pinned.Full())
	}
	if i.Pins == nil {
		i.Pins = map[string]string{}
	}
	i.Pins[pinned.Full()] = digest
	return nil
}

// Keeps reports whether the rule leaves a name alone. A kept name with no tag stands for every version.
func (i *Images) Keeps(name string) bool {
	if i.Keep == nil {
		return false
	}
	spellings := []string{name}
	if parsed, ok := image.Parse(name); ok {
		repository := parsed.Registry + "/" + parsed.Repository
		spellings = append(spellings, repository, repository+":"+parsed.Tag, parsed.Full())
	}
	return slices.ContainsFunc(spellings, resource.Exclusions(i.Keep).Has)
}

// NamesOf returns an image's name, and what some rules may make of it, alone or in turn.
func NamesOf(name string, mirrors []*Images) []string {
	names := []string{name}
	for _, mirror := range mirrors {
		names = appendNew(appendNew(names, mirror.moved(name)), mirror.moved(names[len(names)-1]))
	}
	return names
}

// moved returns what the rule would make of a name.
func (i *Images) moved(name string) string {
	if i.Keeps(name) {
		return name
	}
	mirrored, _ := i.Mirrors.Rewrite(name)
	return i.Pin(mirrored)
}

// Pin adds its digest to a name that has been rewritten, unless that has one.
func (i *Images) Pin(name string) string {
	if i.Pins == nil {
		return name
	}
	if parsed, _ := image.Parse(name); parsed.Digest == "" && i.Pins[parsed.Full()] != "" {
		return name + "@" + i.Pins[parsed.Full()]
	}
	return name
}

func (i *Images) apply(r *run, t target) error {
	if r.rule.EachContainer {
		r.rewriteImage(i, pod.ImageOf(t.node))
		return nil
	}
	for _, container := range r.containers(t.node) {
		if t.changeable == nil || container.changeable.Has("image") {
			r.rewriteImage(i, pod.ImageOf(container.node))
		}
	}
	if !t.changeable.Has("spec") {
		return nil
	}
	for _, template := range r.templates(t.node) {
		for _, volume := range pod.VolumeImages(template.Get("spec")) {
			r.rewriteImage(i, volume)
		}
	}
	return nil
}

func (r *run) rewriteImage(action *Images, at pod.Image) {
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
	return r.isSpecHeld() &&
		slices.ContainsFunc(pod.Images(pod.Spec(r.request.OldObject)), func(stored pod.Image) bool {
			return stored.Key() == at.Key() && stored.Name() == at.Name()
		})
}
