package manifest

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/yamldoc"
)

// A Source is a policy, and the file that it is in.
type Source struct {
	Policy *engine.Policy
	File   string
	Text   []byte
}

// Policies loads policies, sorted by name. A file may also hold them in
// labelled ConfigMaps, as kustomize or Helm renders them.
func (r *Reader) Policies(paths []string) (policies []*engine.Policy, _ error) {
	sources, err := r.Sources(paths)
	for _, source := range sources {
		policies = append(policies, source.Policy)
	}
	return policies, err
}

// Sources is like Policies.
func (r *Reader) Sources(paths []string) ([]Source, error) {
	files, err := r.ownFiles(paths)
	if err != nil {
		return nil, err
	}
	byName := map[string]Source{}
	for _, outer := range files {
		inner, err := r.policyFiles(outer)
		if err != nil {
			return nil, err
		}
		for _, f := range inner {
			policies, err := engine.Load(f.name, f.data)
			if err != nil {
				return nil, err
			}
			for _, p := range policies {
				if other, taken := byName[p.Name]; taken {
					return nil, fmt.Errorf("%s: policy %q is already defined by %s", f.name, p.Name, other.File)
				}
				if p.Defects != nil {
					return nil, errors.New(strings.Join(p.Defects, "\n"))
				}
				byName[p.Name] = Source{p, f.name, f.data}
				for _, warning := range p.Warnings {
					r.Warn(warning)
				}
			}
		}
	}
	if len(byName) == 0 {
		return nil, fmt.Errorf("found no policy in %s", strings.Join(paths, ", "))
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b Source) int { return strings.Compare(a.Policy.Name, b.Policy.Name) }), nil
}

// policyFiles returns f itself if it is a policy file, or else the policy files inside the labelled
// ConfigMaps that it holds.
func (r *Reader) policyFiles(f file) ([]file, error) {
	documents, err := yamldoc.Parse(f.data, limits)
	if err != nil || slices.ContainsFunc(documents, looksLikePolicy) {
		return []file{f}, nil
	}
	var inner []file
	found := false
	for i := 0; i < len(documents); i++ {
		node := documents[i]
		if items := yamldoc.Get(node, "items"); items != nil {
			documents = append(documents, items.Content...)
		}
		metadata := yamldoc.Get(node, "metadata")
		if scalar(node, "kind") != "ConfigMap" || scalar(yamldoc.Get(metadata, "labels"), policy.Label) != "true" {
			continue
		}
		found = true
		name, namespace := scalar(metadata, "name"), scalar(metadata, "namespace")
		if r.Home != "" && namespace != "" && namespace != r.Home {
			r.Warn(fmt.Sprintf("%s:%d: passed over: ConfigMap %q is in namespace %q, "+
				"and Graft reads policies only from %q (--graft-namespace)",
				f.name, node.Line, name, namespace, r.Home))
			continue
		}
		for key, text := range yamldoc.Pairs(yamldoc.Get(node, "data")) {
			inner = append(inner, file{name: fmt.Sprintf("%s(%s/%s)", f.name, name, key.Value), data: []byte(text.Value)})
		}
		for key, text := range yamldoc.Pairs(yamldoc.Get(node, "binaryData")) {
			data, err := base64.StdEncoding.DecodeString(text.Value)
			if err != nil {
				return nil, yamldoc.InFile(f.name, yamldoc.Errorf(text, "binaryData must be base64: %w", err))
			}
			inner = append(inner, file{name: fmt.Sprintf("%s(%s/%s)", f.name, name, key.Value), data: data})
		}
	}
	if !found && !f.inFolder {
		// The user named this file, so let the loader explain why it is not a policy.
		return []file{f}, nil
	}
	return inner, nil
}

// looksLikePolicy accepts near misses too, so that a policy with a typo is reported and not silently
// skipped.
func looksLikePolicy(node *yaml.Node) bool {
	return (strings.HasPrefix(scalar(node, "apiVersion"), "graft") && !LooksLikeTest(node)) ||
		(yamldoc.Get(node, "match") != nil && yamldoc.Get(node, "metadata") == nil)
}

// LooksLikeTest reports whether a document is meant for graft test, even with a typo.
func LooksLikeTest(node *yaml.Node) bool {
	isGrafts, isTest := strings.HasPrefix(scalar(node, "apiVersion"), "graft"), strings.EqualFold(scalar(node, "kind"), "Test")
	hasCases := yamldoc.Get(node, "cases") != nil
	return (isGrafts && (isTest || hasCases)) || (hasCases && yamldoc.Get(node, "policies") != nil)
}
