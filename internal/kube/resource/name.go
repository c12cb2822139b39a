// Package resource names API resources the way kubectl does, without a cluster.
package resource

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"graft.sh/graft/internal/display"
	"graft.sh/graft/internal/jsontree"
)

// A Name identifies a resource, or one of its subresources, in any version.
type Name struct {
	Group, Resource, Subresource string
}

// String spells the name as kubectl does: ingresses.networking.k8s.io, pods/binding.
func (n Name) String() string {
	s := n.GroupResource().String()
	if n.Subresource != "" {
		s += "/" + n.Subresource
	}
	return s
}

// Path is the name as admission and RBAC rules spell it: without its group.
func (n Name) Path() string {
	if n.Subresource == "" {
		return n.Resource
	}
	return n.Resource + "/" + n.Subresource
}

// GroupResource drops the subresource.
func (n Name) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: n.Group, Resource: n.Resource}
}

// Parent returns the resource that a subresource belongs to, or the resource itself.
func Parent(n Name) Name { return Name{Group: n.Group, Resource: n.Resource} }

var versionedGroup = regexp.MustCompile(`^(v\d+(?:(?:alpha|beta)\d+)?)\.(.+\..+)$`)

// SplitVersion reads the name of a custom resource as kubectl's plural.version.group.
// The name may also be meant as it stands, since a group can start like a version.
func SplitVersion(n Name) (unversioned Name, version string, ok bool) {
	parts := versionedGroup.FindStringSubmatch(n.Group)
	if parts == nil {
		return n, "", false
	}
	return Name{parts[2], n.Resource, n.Subresource}, parts[1], true
}

// Compare orders names by group, resource and subresource.
func Compare(a, b Name) int {
	return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Subresource, b.Subresource))
}

// Builtin describes the resource, unless it is a custom one.
func (n Name) Builtin() (Type, bool) {
	for _, t := range builtins {
		if t.Resource == n.Resource && t.Group == n.Group {
			return t, true
		}
	}
	return Type{}, false
}

// Name returns the type's name.
func (t Type) Name() Name { return Name{Group: t.Group, Resource: t.Resource} }

// Builtins returns every built-in resource.
func Builtins() []Type { return slices.Clone(builtins) }

// KindOf returns the kind of an object, or the one that a reference names.
func KindOf(object *jsontree.Node) schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(object.Get("apiVersion").Str(), object.Get("kind").Str())
}

// ForKind returns the resource that holds a kind. For a custom kind that is a
// guess, from the usual English plural.
func ForKind(kind schema.GroupKind) Name {
	for _, t := range builtins {
		if t.Kind == kind.Kind && t.Group == kind.Group {
			return t.Name()
		}
	}
	plural, _ := meta.UnsafeGuessKindToResource(kind.WithVersion(""))
	if stem, ok := strings.CutSuffix(plural.Resource, "ies"); ok && strings.ContainsAny(stem[max(len(stem)-1, 0):], "aeou") {
		// The guess turns every final y into ies, but after a vowel the y stays, as in gateways.
		plural.Resource = stem + "ys"
	}
	return Name{Group: kind.Group, Resource: plural.Resource}
}

// Parse reads a name. A built-in resource may be given by its plural, singular,
// kind or abbreviation, in any case; any other needs its plural and its group.
func Parse(text string) (Name, error) {
	if strings.Contains(text, "*") {
		return Name{}, errors.New("a wildcard would also catch the requests that keep the cluster alive; name each resource")
	}
	qualified, subresource, hasSubresource := strings.Cut(strings.ToLower(text), "/")
	resource, group, _ := strings.Cut(qualified, ".")
	for _, t := range builtins {
		if !t.answersTo(resource, group) {
			continue
		}
		if hasSubresource && !slices.Contains(strings.Fields(t.Subresources), subresource) {
			return Name{}, fmt.Errorf("%s have no subresource %q (they have: %s)", t.Resource, subresource, cmp.Or(t.Subresources, "none"))
		}
		return Name{t.Group, t.Resource, subresource}, nil
	}
	// The API server demands a dot in the group of every custom resource.
	if !strings.Contains(group, ".") || len(validation.IsDNS1123Subdomain(qualified)) > 0 ||
		(hasSubresource && len(validation.IsDNS1123Label(subresource)) > 0) {
		return Name{}, errors.New("not a built-in resource; write a custom one as plural.group, such as certificates.cert-manager.io")
	}
	// An unknown resource in a built-in group may come from a newer Kubernetes, so accept it, unless
	// its name is so close to a known one that it is probably a typo.
	var near []string
	for _, t := range builtins {
		if t.Group == group || (group == "k8s.io" && t.Group != "") {
			near = append(near, t.Resource)
		}
	}
	if hint := display.Hint(resource, near); hint != "" {
		return Name{}, fmt.Errorf("the group %s has no such resource%s", group, hint)
	}
	return Name{group, resource, subresource}, nil
}

func (t Type) answersTo(resource, group string) bool {
	if group != "" && group != t.Group && group != strings.TrimSuffix(t.Version+"."+t.Group, ".") {
		return false
	}
	return resource != "" && (resource == t.Resource || resource == t.Short || strings.EqualFold(resource, t.Kind))
}

// GroupVersionResource names the type for a client.
func (t Type) GroupVersionResource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: t.Group, Version: t.Version, Resource: t.Resource}
}
