package engine

import (
	"fmt"
	"strings"

	"graft.sh/graft/internal/kube/image"
)

// Mirrors maps prefixes of normalised names to their replacements. The zero
// value maps nothing.
type Mirrors struct {
	// A replacement also maps to itself, so that no name is rewritten twice.
	prefixes map[string]string
	// rest is the mirror for "*", or empty.
	rest string
}

// Add maps a prefix, or "*" for every name that no other prefix takes.
func (m *Mirrors) Add(from, to string) error {
	to, err := normalisePrefix(to)
	if err != nil {
		return err
	}
	if from == "*" {
		m.rest = to
	} else {
		if from, err = normalisePrefix(from); err != nil {
			return err
		}
		if err := m.add(from, to); err != nil {
			return err
		}
	}
	return m.add(to, to)
}

func (m *Mirrors) add(from, to string) error {
	if other, ok := m.prefixes[from]; ok && other != to {
		return fmt.Errorf("%s would lead to both %s and %s; give each prefix once, and do not map a mirror onward", from, other, to)
	}
	if m.prefixes == nil {
		m.prefixes = map[string]string{}
	}
	m.prefixes[from] = to
	return nil
}

func normalisePrefix(prefix string) (string, error) {
	const suffix = "/x/x"
	trimmed := strings.TrimSuffix(prefix, "/")
	host, _, _ := strings.Cut(trimmed, "/")
	name, ok := image.Parse(trimmed + suffix)
	if !ok || (host != "localhost" && !strings.ContainsAny(host, ".:")) {
		return "", fmt.Errorf("%q is not a registry, or a registry and a path, such as docker.io or registry.example:5000/hub", prefix)
	}
	return strings.TrimSuffix(name.Registry+"/"+name.Repository, suffix), nil
}

// Rewrite returns the name to pull instead, which is name itself if no prefix
// takes it. It reports false for text that is not an image name.
func (m *Mirrors) Rewrite(name string) (string, bool) {
	parsed, ok := image.Parse(name)
	if !ok {
		return name, false
	}
	full := parsed.Registry + "/" + parsed.Repository
	for end := len(full); end > 0; end = strings.LastIndexByte(full[:end], '/') {
		switch to, ok := m.prefixes[full[:end]]; {
		case ok && to == full[:end]:
			return name, true
		// The prefix is the whole name and the mirror is a bare registry, so keep the repository.
		case ok && end == len(full) && !strings.Contains(to, "/"):
			return to + "/" + parsed.Repository + parsed.Version(), true
		case ok:
			return to + full[end:] + parsed.Version(), true
		}
	}
	if m.rest == "" {
		return name, true
	}
	// A path cannot hold a port's colon or an IPv6 address's brackets.
	host := strings.Join(strings.FieldsFunc(parsed.Registry, func(r rune) bool { return strings.ContainsRune(":[]", r) }), "-")
	return m.rest + "/" + host + "/" + parsed.Repository + parsed.Version(), true
}

// Table returns each prefix with its replacement, and the mirror for all other names, or "".
func (m *Mirrors) Table() (prefixes map[string]string, rest string) { return m.prefixes, m.rest }

// Serves reports whether a name is at one of the mirrors.
func (m *Mirrors) Serves(name string) bool {
	parsed, _ := image.Parse(name)
	for from, to := range m.prefixes {
		if from == to && strings.HasPrefix(parsed.Registry+"/"+parsed.Repository+"/", to+"/") {
			return true
		}
	}
	return false
}
