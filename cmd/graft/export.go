package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"graft.sh/graft/internal/cli/export"
	"graft.sh/graft/internal/kube/resource"
)

func newExportCommand() *cobra.Command {
	var (
		paths         []string
		home          string
		includeSystem bool
		exclude       exclusionFlags
		options       export.Options
	)
	cmd := &cobra.Command{
		Use:   "export -p POLICY",
		Short: "Print Kubernetes' own admission policies that do the same, with no webhook",
		Long: `Print ValidatingAdmissionPolicies, MutatingAdmissionPolicies and their bindings that do what
some policies do, inside the API server. It needs no cluster.

If a rule cannot be exported exactly, it names the rule and the reason, prints nothing, and exits 1.`,
		Example: "  graft export -p policy.yaml | kubectl apply -f -",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := exclude.validate(); err != nil {
				return err
			}
			if options.Exclude = exclude.exclusions(home); includeSystem {
				options.Exclude = append(resource.Exclusions{home}, exclude.excluded...)
			}
			reader := newReader(cmd)
			reader.Home = home
			sources, err := reader.Sources(paths)
			if err != nil {
				return err
			}
			text, err := export.Manifests(sources, options)
			if errors.As(err, &export.Refusals{}) {
				return failed(err)
			} else if err != nil {
				return err
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), text)
			return err
		},
	}
	bindPolicies(cmd, &paths)
	bindHome(cmd, &home)
	flags := cmd.Flags()
	exclude.bind(flags)
	choiceVar(flags, &options.Version, "api-version", "",
		"the version of the mutating policies; Kubernetes 1.36 is the first with v1", "v1", "v1beta1")
	flags.BoolVar(&includeSystem, "include-system-namespaces", false,
		"also apply to kube-system, kube-node-lease and the platforms' namespaces")
	flags.BoolVar(&options.SkipCopies, "skip-copies", false, "export the rules of a policy that also has copies, which only Graft can make")
	return cmd
}
