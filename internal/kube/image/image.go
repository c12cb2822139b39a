// Package image takes image names apart.
package image

import (
	"cmp"
	"path"
	"strings"
)

// A Name is an image name as a container runtime understands it.
type Name struct {
	Registry, Repository, Tag, Digest string
}

// Version returns what follows the repository: ":TAG", "@DIGEST", both or nothing.
func (n Name) Version() string {
	var s string
	if n.Tag != "" {
		s = ":" + n.Tag
	}
	if n.Digest != "" {
		s += "@" + n.Digest
	}
	return s
}

// Full spells the name out, with the tag latest if it has no version.
func (n Name) Full() string { return n.Registry + "/" + n.Repository + cmp.Or(n.Version(), ":latest") }

// IsID reports whether text is the ID of an image on a node, which also parses as a name.
func IsID(text string) bool {
	hash, ok := strings.CutPrefix(text, "sha256:")
	return ok && len(hash) >= 12 && len(hash) <= 64 && consistsOf(hash, isHex)
}

// IsMoved reports whether one name seems to be another's image, in another place.
func IsMoved(from, to string) bool {
	a, okFrom := Parse(from)
	b, okTo := Parse(to)
	return okFrom && okTo && a.Version() == b.Version() && path.Base(a.Repository) == path.Base(b.Repository)
}

// SameRepository reports whether two names are of one repository, at any version. At another registry it may lie
// under a further path, as at a mirror.
func SameRepository(one, other string) bool {
	a, okOne := Parse(one)
	b, okOther := Parse(other)
	if !okOne || !okOther || a.Registry == b.Registry {
		return one == other || (okOne && okOther && a.Repository == b.Repository)
	}
	first, second := "/"+strings.TrimPrefix(a.Repository, "library/"), "/"+strings.TrimPrefix(b.Repository, "library/")
	return strings.HasSuffix(first, second) || strings.HasSuffix(second, first)
}
