package rules

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/image"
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

func (i *Images) addKept(pattern string) error {
	prefix, isPrefix := strings.CutSuffix(pattern, "*")
	if prefix == "" || strings.Contains(prefix, "*") {
		return fmt.Errorf("%s is neither an image's name nor a prefix such as registry.k8s.io/*", yamldoc.Quote(pattern))
	}
	if name, ok := image.Parse(pattern); ok && !isPrefix {
		pattern = name.Registry + "/" + name.Repository + name.Version()
	}
	i.Keep = append(i.Keep, pattern)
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
