package pod

import (
	"encoding/json"

	"graft.sh/graft/internal/jsontree"
)

// OriginalImages is the annotation in which a rule notes the names that it rewrote. It is a JSON map by
// [Image.Key]. Anyone can write it, so nothing at admission may depend on it.
const OriginalImages = "graft.sh/original-images"

// PlainRecord is a pattern for such a map in which no character needs an escape, as none in a name does.
// A rule keeps the entries of no other, so that an exported rule, which has no JSON parser, can do the same.
const PlainRecord = `^\s*\{(\s*` + plainPair + `\s*,)*\s*` + plainPair + `\s*\}\s*$`

const plainPair = `"[\w.:/-]*"\s*:\s*"[\w.:/@\[\]-]*"`

// An Image is the place of an image's name in a Pod.
type Image struct {
	// Owner is the container or volume.
	Owner *jsontree.Node
	// Holder has the name, in the member Field, and the pull policy, in PolicyField.
	Holder             *jsontree.Node
	Field, PolicyField string
}

// ImageOf returns the image of a container.
func ImageOf(container *jsontree.Node) Image {
	return Image{container, container, "image", "imagePullPolicy"}
}

// VolumeImages returns the images of a spec's volumes.
func VolumeImages(spec *jsontree.Node) (images []Image) {
	for _, volume := range spec.Get("volumes").Items() {
		if holder := volume.Get("image"); holder.Kind() == jsontree.Object {
			images = append(images, Image{volume, holder, "reference", "pullPolicy"})
		}
	}
	return images
}

// Images returns those of a spec's containers and volumes.
func Images(spec *jsontree.Node) (images []Image) {
	for _, container := range Containers(spec) {
		images = append(images, ImageOf(container))
	}
	return append(images, VolumeImages(spec)...)
}

// Name returns the image's name as it is written.
func (i Image) Name() string { return i.Holder.Get(i.Field).Str() }

// IsNeverPulled reports whether the node must have the image already.
func (i Image) IsNeverPulled() bool { return i.Holder.Get(i.PolicyField).Str() == "Never" }

// Key is the name of the container or, for a volume, volumes/NAME.
func (i Image) Key() string {
	if i.Owner != i.Holder {
		return "volumes/" + i.Owner.Get("name").Str()
	}
	return i.Owner.Get("name").Str()
}

// Originals returns what a Pod or template records, which is nothing if the annotation is malformed.
func Originals(template *jsontree.Node) map[string]string {
	originals := map[string]string{}
	if json.Unmarshal([]byte(template.At("metadata", "annotations", OriginalImages).Str()), &originals) != nil || originals == nil {
		return map[string]string{}
	}
	return originals
}
