// Package image takes image names apart.
package image

import (
	"cmp"
	_ "crypto/sha256" // a digest parses only if its hash is linked in
	_ "crypto/sha512"
	"path"
	"regexp"
	"strings"

	"github.com/distribution/reference"
)

// A Name is an image name as a container runtime understands it.
type Name struct {
	Registry, Repository, Tag, Digest string
}

// Parse normalises a name: redis is library/redis on docker.io.
func Parse(name string) (Name, bool) {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil || reference.Domain(named) == "" { // such as a_b.c/d, whose first part is no host
		return Name{}, false
	}
	parsed := Name{Registry: strings.ToLower(reference.Domain(named)), Repository: reference.Path(named)}
	if tagged, ok := named.(reference.Tagged); ok {
		parsed.Tag = tagged.Tag()
	}
	if digested, ok := named.(reference.Digested); ok {
		parsed.Digest = digested.Digest().String()
	}
	return parsed, true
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

var id = regexp.MustCompile(`^sha256:[0-9a-f]{12,64}$`)

// IsID reports whether text is the ID of an image on a node, which also parses as a name.
func IsID(text string) bool { return strings.HasPrefix(text, "sha256:") && id.MatchString(text) }

// IsMoved reports whether one name seems to be another's image, in another place.
func IsMoved(from, to string) bool {
	a, okFrom := Parse(from)
	b, okTo := Parse(to)
	return okFrom && okTo && a.Version() == b.Version() && path.Base(a.Repository) == path.Base(b.Repository)
}
