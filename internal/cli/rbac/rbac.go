// Package rbac works out the permissions that Graft needs in order to run some policies.
package rbac

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/pkg/mutate"
)

// Manifests returns, as YAML, a ClusterRole for each policy and its binding to account.
//
// Each policy has a role of its own, so that applying one never takes away what another needs.
// As in the chart, the names include the account's namespace unless that is defaultNamespace,
// so that two installations do not share a binding.
func Manifests(policies []*mutate.Policy, account rbacv1.Subject, defaultNamespace string) (string, error) {
	prefix := account.Name
	if account.Namespace != defaultNamespace {
		prefix += "-" + account.Namespace
	}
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

// grantFor returns one policy's role and binding. A policy that needs nothing gets an
// empty role, because applying that takes away what an earlier version of it needed.
func grantFor(spec *policy.Spec, name string, account rbacv1.Subject) (string, error) {
	reads := slices.Concat(spec.Needs.Lookups, spec.Needs.Owners)
	role := rbacv1.ClusterRole{
		TypeMeta:   typeMeta("ClusterRole"),
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Rules:      rulesToRead(reads),
	}
	binding := rbacv1.ClusterRoleBinding{
		TypeMeta:   typeMeta("ClusterRoleBinding"),
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: name},
		Subjects:   []rbacv1.Subject{account},
	}
	var comment string
	switch {
	case slices.Contains(reads, resource.Secrets):
		comment = "# Graft reads only the names and labels of Secrets, but RBAC cannot grant less than all.\n"
	case len(role.Rules) == 0:
		comment = fmt.Sprintf("# Policy %q needs nothing more.\n", spec.Name)
	}
	roleText, err := yaml.Marshal(role)
	if err != nil {
		return "", err
	}
	bindingText, err := yaml.Marshal(binding)
	if err != nil {
		return "", err
	}
	return comment + string(roleText) + "---\n" + string(bindingText), nil
}

// rulesToRead leaves out namespaces and the built-in workloads, which every installation may read already.
func rulesToRead(names []resource.Name) []rbacv1.PolicyRule {
	rules := []rbacv1.PolicyRule{} // not nil, which would print as null
	for _, name := range slices.Compact(slices.SortedFunc(slices.Values(names), resource.Compare)) {
		if name == resource.Namespaces || slices.Contains(resource.Workloads(), name) {
			continue
		}
		rules = append(rules, rbacv1.PolicyRule{
			APIGroups: []string{name.Group},
			Resources: []string{name.Resource},
			Verbs:     []string{"get", "list", "watch"},
		})
	}
	return rules
}

func typeMeta(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
}
