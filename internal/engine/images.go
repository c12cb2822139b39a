package engine

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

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
		"keep": yamldoc.AtMost(policy.MaxListed, yamldoc.List(func(node *yaml.Node) error {
			if strings.Contains(node.Value, "://") {
				c.defectf(node, "%s keeps nothing, since an image's name is no URL", yamldoc.Quote(node.Value))
			}
			return yamldoc.Scalar(images.addKept)(node)
		})),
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

var plainRecord = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pod.PlainRecord) })

// An original is the name that an image had before the present rule.
type original struct {
	name string
	// onlyPinned is set if the rule only added a digest. An earlier request may have brought it to the mirror.
	onlyPinned bool
}

// recordOriginals writes down the names that the present rule has rewritten. It keeps what is recorded of the
// other images, which an earlier pass or request may have rewritten.
func (r *run) recordOriginals() {
	defer clear(r.originals)
	if len(r.originals) == 0 || !r.leeway.Fields.Has("metadata") {
		return
	}
	for _, template := range r.templates(r.request.Object) {
		recorded, record, changed := pod.Originals(template), map[string]string{}, false
		if len(recorded) > 0 && !plainRecord().MatchString(template.At("metadata", "annotations", pod.OriginalImages).Str()) {
			clear(recorded)
		}
		for _, at := range pod.Images(template.Get("spec")) {
			was, rewritten := r.originals[at.Holder]
			name := cmp.Or(was.name, recorded[at.Key()])
			if was.onlyPinned && image.IsMoved(recorded[at.Key()], was.name) {
				name = recorded[at.Key()]
			}
			if name != "" {
				record[at.Key()] = name
			}
			changed = changed || rewritten
		}
		if changed {
			text, _ := json.Marshal(record) // strings always marshal
			template.Ensure("metadata", "annotations").Set(pod.OriginalImages, jsontree.Text(string(text)))
		}
	}
}

// Mirrors maps prefixes of normalised names to their replacements. The zero
// value maps nothing.
type Mirrors struct {
	// A replacement also maps to itself, so that no name is rewritten twice.
	prefixes map[string]string
	// rest is the mirror for "*", or empty.
	rest string
	// hosts are those of the mirrors. What is there needs no mirror, so "*" does not take it.
	hosts []string
}

// isPublic reports whether a registry also has the images of strangers.
func isPublic(host string) bool {
	return strings.HasSuffix(host, ".pkg.dev") || strings.HasSuffix("."+host, ".gcr.io") ||
		slices.Contains([]string{"docker.io", "ghcr.io", "public.ecr.aws", "quay.io", "registry.gitlab.com"}, host)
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
	if host, _, _ := strings.Cut(to, "/"); !isPublic(host) {
		m.hosts = appendNew(m.hosts, host)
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
	if m.rest == "" || slices.Contains(m.hosts, parsed.Registry) {
		return name, true
	}
	// A path cannot hold a port's colon or an IPv6 address's brackets.
	host := strings.Join(strings.FieldsFunc(parsed.Registry, func(r rune) bool { return strings.ContainsRune(":[]", r) }), "-")
	return m.rest + "/" + host + "/" + parsed.Repository + parsed.Version(), true
}

// Table returns each prefix with its replacement, and the mirror for all other names, or "".
func (m *Mirrors) Table() (prefixes map[string]string, rest string) {
	prefixes = map[string]string{}
	for _, host := range m.hosts {
		prefixes[host] = host
	}
	maps.Copy(prefixes, m.prefixes)
	return prefixes, m.rest
}

// Serves reports whether a name is at one of the mirrors.
func (m *Mirrors) Serves(name string) bool {
	parsed, _ := image.Parse(name)
	for from, to := range m.prefixes {
		if from == to && strings.HasPrefix(parsed.Registry+"/"+parsed.Repository+"/", to+"/") {
			return true
		}
	}
	return slices.Contains(m.hosts, parsed.Registry)
}
