package resource

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Exclusions are namespaces that no policy sees. One that ends in * is a prefix.
type Exclusions []string

// SystemNamespaces are never matched: a cluster cannot recover without them.
func SystemNamespaces() Exclusions { return Exclusions{"kube-node-lease", "kube-system"} }

// PlatformNamespaces hold the networking and operators of managed platforms.
func PlatformNamespaces() Exclusions {
	return Exclusions{"calico-apiserver", "calico-system", "ibm-operators", "ibm-system", "openshift-*", "tigera-operator"}
}

// Validate refuses what is neither a namespace's name nor a prefix of one.
func (e Exclusions) Validate() error {
	for _, pattern := range e {
		name := pattern
		if prefix, ok := strings.CutSuffix(pattern, "*"); ok && prefix != "" {
			name = prefix + "x"
		}
		if len(validation.IsDNS1123Label(name)) > 0 {
			return fmt.Errorf("%q is neither a namespace nor a prefix such as openshift-*", pattern)
		}
	}
	return nil
}

// Split returns the whole names and the prefixes, sorted.
func (e Exclusions) Split() (names, prefixes []string) {
	for _, pattern := range slices.Compact(slices.Sorted(slices.Values(e))) {
		if prefix, ok := strings.CutSuffix(pattern, "*"); ok {
			prefixes = append(prefixes, prefix)
		} else {
			names = append(names, pattern)
		}
	}
	return names, prefixes
}

// Has reports whether a namespace is excluded.
func (e Exclusions) Has(namespace string) bool {
	return slices.ContainsFunc(e, func(pattern string) bool {
		prefix, isPrefix := strings.CutSuffix(pattern, "*")
		return namespace == pattern || (isPrefix && strings.HasPrefix(namespace, prefix))
	})
}
