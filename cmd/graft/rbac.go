package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
)

func newRBACCommand() *cobra.Command {
	var paths []string
	account := rbacv1.Subject{Kind: rbacv1.ServiceAccountKind}
	cmd := &cobra.Command{
		Use:   "rbac -p POLICY",
		Short: "Print the ClusterRole and binding that policies need",
		Long: `Print the least ClusterRole, and its binding, for what each policy reads beyond
namespaces and the built-in workloads, which every install may read already.`,
		Example: "  graft rbac -p policy.yaml | kubectl apply -f -",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			policies, err := newReader(cmd).Policies(paths)
			if err != nil {
				return err
			}
			var documents []string
			for _, p := range policies {
				text, err := grantFor(&p.Spec, account)
				if err != nil {
					return err
				}
				documents = append(documents, text)
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), strings.Join(documents, "---\n"))
			return err
		},
	}
	bindPolicies(cmd, &paths)
	cmd.Flags().StringVarP(&account.Namespace, "namespace", "n", defaultNamespace, "Graft's namespace")
	cmd.Flags().StringVar(&account.Name, "service-account", "graft", "Graft's service account, which for a Helm release is its name")
	return cmd
}

// grantFor gives each policy a role of its own, so that applying one policy's
// never takes away another's. An empty role takes away what it no longer needs.
func grantFor(spec *policy.Spec, account rbacv1.Subject) (string, error) {
	typed := func(kind string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
	}
	meta := metav1.ObjectMeta{Name: account.Name + "-policy-" + spec.Name}
	if account.Namespace != defaultNamespace { // as in the chart, so that two installations do not share a binding
		meta.Name = account.Name + "-" + account.Namespace + "-policy-" + spec.Name
	}
	role := rbacv1.ClusterRole{TypeMeta: typed("ClusterRole"), ObjectMeta: meta, Rules: []rbacv1.PolicyRule{}}
	comment := fmt.Sprintf("# Policy %q needs nothing more.\n", spec.Name)
	reads := slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(spec.Needs.Lookups, spec.Needs.Owners)), resource.Compare))
	for _, name := range reads {
		if name != resource.Namespaces && !slices.Contains(resource.Workloads(), name) {
			role.Rules = append(role.Rules, rbacv1.PolicyRule{APIGroups: []string{name.Group}, Resources: []string{name.Resource}, Verbs: []string{"get", "list", "watch"}})
			comment = ""
		}
	}
	if slices.Contains(reads, resource.Secrets) {
		comment = "# Graft reads only the names and labels of Secrets, but RBAC cannot grant less than all.\n"
	}
	roleText, err := yaml.Marshal(role)
	if err != nil {
		return "", err
	}
	bindingText, err := yaml.Marshal(rbacv1.ClusterRoleBinding{
		TypeMeta: typed("ClusterRoleBinding"), ObjectMeta: meta,
		RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: meta.Name}, Subjects: []rbacv1.Subject{account},
	})
	return comment + string(roleText) + "---\n" + string(bindingText), err
}
