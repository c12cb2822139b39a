package main

import (
	"fmt"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"

	"graft.sh/graft/internal/cli/rbac"
)

func newRBACCommand() *cobra.Command {
	var paths []string
	account := rbacv1.Subject{Kind: rbacv1.ServiceAccountKind}
	cmd := &cobra.Command{
		Use:   "rbac -p POLICY",
		Short: "Print the roles and bindings that policies need",
		Long: `Print the least roles, and their bindings, for what each policy copies, and for what it
reads beyond what every install may read already, such as namespaces and the built-in workloads.
Each has the label graft.sh/granted-to, by which an uninstall finds it.`,
		Example: "  graft rbac -p policy.yaml | kubectl apply -f -",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			policies, err := newReader(cmd).Policies(paths)
			if err != nil {
				return err
			}
			text, err := rbac.Manifests(policies, account, defaultNamespace)
			if err != nil {
				return err
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), text)
			return err
		},
	}
	bindPolicies(cmd, &paths)
	cmd.Flags().StringVarP(&account.Namespace, "namespace", "n", defaultNamespace, "Graft's namespace")
	cmd.Flags().StringVar(&account.Name, "service-account", "graft", "Graft's service account, which for a Helm release is its name")
	return cmd
}
