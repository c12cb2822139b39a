// Package rbac works out the permissions that Graft needs in order to run some policies.
package rbac

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/serve/copies"
)

// Label is on every grant, so that an uninstall can find them. Its value is Graft's namespace.
const Label = "graft.sh/granted-to"

// Manifests returns, as YAML, the roles of each policy and their bindings to account.
//
// Each policy has a role of its own, so that applying one never takes away what another needs.
func Manifests(policies []*engine.Policy, account rbacv1.Subject, defaultNamespace string) (string, error) {
	prefix := Prefix(account, defaultNamespace)
	var documents []string
	for _, p := range policies {
		text, err := grantFor(&p.Spec, prefix+"-policy-"+p.Name, account)
		if err != nil {
			return "", err
		}
		documents = append(documents, text)
	}
	return strings.Join(documents, "---\n"), nil
}

// Prefix starts the name of a grant. As in the chart, it has the account's namespace unless that is
// defaultNamespace, so that two installations do not share a binding.
func Prefix(account rbacv1.Subject, defaultNamespace string) string {
	if account.Namespace == defaultNamespace {
		return account.Name
	}
	return account.Name + "-" + account.Namespace
}

// Grant returns a Role and its binding for the rules of each namespace, and for those of "" a ClusterRole and its binding.
func Grant(name string, rules map[string][]rbacv1.PolicyRule, account rbacv1.Subject) (string, error) {
	var documents []string
	for _, namespace := range slices.Sorted(maps.Keys(rules)) {
		meta := metav1.ObjectMeta{Name: name, Namespace: namespace, Labels: map[string]string{Label: account.Namespace}}
		text, err := grant(meta, rules[namespace], account)
		if err != nil {
			return "", err
		}
		documents = append(documents, text)
	}
	return strings.Join(documents, "---\n"), nil
}

// grantFor returns one policy's roles and bindings. A policy that needs nothing across the cluster gets an
// empty ClusterRole, because applying that takes away what an earlier version of it needed.
func grantFor(spec *policy.Spec, name string, account rbacv1.Subject) (string, error) {
	reads := spec.Needs.Reads()
	rules := rulesToRead(reads)
	for _, source := range spec.Copies {
		// A copy is made by server-side apply, so that even create can be limited to a name.
		rules[""] = append(rules[""], rbacv1.PolicyRule{
			APIGroups: []string{""}, Resources: []string{source.Resource.Resource}, ResourceNames: []string{source.Name},
			Verbs: []string{"list", "watch", "create", "patch", "delete"},
		})
	}
	for _, of := range []resource.Name{resource.ConfigMaps, resource.Secrets} {
		if slices.ContainsFunc(spec.Copies, func(source resource.Selection) bool { return source.Resource == of }) {
			rules[""] = append(rules[""], rbacv1.PolicyRule{
				APIGroups: []string{""}, Resources: []string{of.Resource}, ResourceNames: []string{copies.TrialName},
				Verbs: []string{"create", "patch"},
			})
		}
	}
	for _, of := range scaledCustomResources(spec) {
		rules[""] = append(rules[""], rbacv1.PolicyRule{
			APIGroups: []string{of.Group}, Resources: []string{of.Resource}, Verbs: []string{"get"},
		})
	}
	text, err := Grant(name, rules, account)
	var comment string
	if slices.ContainsFunc(reads, func(in resource.Selection) bool { return in.Resource == resource.Secrets }) {
		comment += "# Graft reads only the names and labels of Secrets, but RBAC cannot grant less than all.\n"
	}
	if slices.ContainsFunc(reads, func(in resource.Selection) bool { return in.Labels != "" }) {
		comment += "# Graft reads only what a lookup's selector selects, but RBAC cannot go by labels.\n"
	}
	if len(rules) == 1 && len(rules[""]) == 0 {
		comment = fmt.Sprintf("# Policy %q needs nothing more.\n", spec.Name)
	}
	if spec.Needs.AnyOwner {
		comment += "# For through: [\"*\"], also let Graft get each kind that it is to walk through.\n"
	}
	return comment + text, err
}

// scaledCustomResources returns those that Graft may have to read when one is scaled.
func scaledCustomResources(spec *policy.Spec) (names []resource.Name) {
	for _, match := range spec.Match {
		for _, guard := range match.Guards {
			_, builtin := guard.Parent.Builtin()
			if !builtin && guard.Resource.Subresource == "scale" && !slices.Contains(names, guard.Parent) {
				names = append(names, guard.Parent)
			}
		}
	}
	return names
}

// grant returns a Role and its binding or, with no namespace, a ClusterRole and its binding.
func grant(meta metav1.ObjectMeta, rules []rbacv1.PolicyRule, account rbacv1.Subject) (string, error) {
	kind := "Role"
	if meta.Namespace == "" {
		kind = "ClusterRole"
	}
	role, err := yaml.Marshal(rbacv1.Role{TypeMeta: typeMeta(kind), ObjectMeta: meta, Rules: rules})
	if err != nil {
		return "", err
	}
	binding, err := yaml.Marshal(rbacv1.RoleBinding{
		TypeMeta: typeMeta(kind + "Binding"), ObjectMeta: meta,
		RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: meta.Name}, Subjects: []rbacv1.Subject{account},
	})
	return string(role) + "---\n" + string(binding), err
}

// rulesToRead returns the rules by namespace. It leaves out what every
// installation may read already.
func rulesToRead(reads []resource.Selection) map[string][]rbacv1.PolicyRule {
	rules := map[string][]rbacv1.PolicyRule{"": {}} // not nil, which would print as null
	var needed []resource.Selection
	usual := append(resource.Workloads(), resource.Namespaces, resource.ServiceAccounts, resource.RuntimeClasses)
	for _, in := range reads {
		in.Labels, in.Optional = "", false
		if !slices.Contains(usual, in.Resource) && !slices.Contains(needed, in) {
			needed = append(needed, in)
		}
	}
	slices.SortStableFunc(needed, func(a, b resource.Selection) int { return resource.Compare(a.Resource, b.Resource) })
	for _, in := range needed {
		rule := rbacv1.PolicyRule{
			APIGroups: []string{in.Resource.Group}, Resources: []string{in.Resource.Resource}, Verbs: []string{"get", "list", "watch"},
		}
		if in.Name != "" {
			rule.ResourceNames = []string{in.Name}
		}
		rules[in.Namespace] = append(rules[in.Namespace], rule)
	}
	return rules
}

func typeMeta(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
}
