package manifest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/yamldoc"
	"graft.sh/graft/pkg/mutate"
)

// Policies loads policies, sorted by name. A file may also hold them in
// labelled ConfigMaps, as kustomize or Helm renders them.
func (r *Reader) Policies(paths []string) ([]*mutate.Policy, error) {
	files, err := r.files(paths)
	if err != nil {
		return nil, err
	}
	byName, sources := map[string]*mutate.Policy{}, map[string]string{}
	for _, outer := range files {
		for _, f := range policyFiles(outer) {
			policies, err := mutate.Load(f.name, f.data)
			if err != nil {
				return nil, err
			}
			for _, p := range policies {
				if other, taken := sources[p.Name]; taken {
					return nil, fmt.Errorf("%s: policy %q is already defined by %s", f.name, p.Name, other)
				}
				byName[p.Name] = p
				sources[p.Name] = f.name
				for _, warning := range p.Warnings {
					r.Warn(warning)
				}
			}
		}
	}
	if len(byName) == 0 {
		return nil, fmt.Errorf("found no policy in %s", strings.Join(paths, ", "))
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b *mutate.Policy) int { return strings.Compare(a.Name, b.Name) }), nil
}

// policyFiles returns f itself if it is a policy file, or else the policy files inside the labelled
// ConfigMaps that it holds.
func policyFiles(f file) []file {
	documents, err := yamldoc.Parse(f.data)
	if err != nil || slices.ContainsFunc(documents, looksLikePolicy) {
		return []file{f}
	}
	var inner []file
	for i := 0; i < len(documents); i++ {
		node := documents[i]
		if items := yamldoc.Get(node, "items"); items != nil {
			documents = append(documents, items.Content...)
		}
		metadata, data := yamldoc.Get(node, "metadata"), yamldoc.Get(node, "data")
		if scalar(node, "kind") == "ConfigMap" && data != nil && scalar(yamldoc.Get(metadata, "labels"), policy.Label) == "true" {
			for key, text := range yamldoc.Pairs(data) {
				name := fmt.Sprintf("%s(%s/%s)", f.name, scalar(metadata, "name"), key.Value)
				inner = append(inner, file{name: name, data: []byte(text.Value)})
			}
		}
	}
	if inner == nil && !f.inFolder {
		// The user named this file, so let the loader explain why it is not a policy.
		return []file{f}
	}
	return inner
}

// looksLikePolicy accepts near misses too, so that a policy with a typo is reported and not silently
// skipped.
func looksLikePolicy(node *yaml.Node) bool {
	return strings.HasPrefix(scalar(node, "apiVersion"), "graft") ||
		(yamldoc.Get(node, "match") != nil && yamldoc.Get(node, "metadata") == nil)
}
