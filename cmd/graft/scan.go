package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"graft.sh/graft/internal/cli/scan"
	"graft.sh/graft/internal/engine"
)

// scanFlags are those of a command that goes through a cluster.
type scanFlags struct {
	connection
	names
	scanner  scan.Scanner
	policies []string
}

func (f *scanFlags) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.policies, "policy", "p", nil,
		"a policy file or folder to use in place of the installed policies; may be repeated")
	flags.StringVar(&f.scanner.Namespace, "in", "", "scan only this namespace")
	flags.Int64Var(&f.scanner.PageSize, "page-size", 500, "objects to read with each request")
	f.bindClient(flags)
	f.names.bind(flags)
}

// connect readies the scanner. Its caches run until ctx ends.
func (f *scanFlags) connect(ctx context.Context, cmd *cobra.Command) (err error) {
	if f.scanner.PageSize < 1 {
		return errors.New("--page-size must be more than zero")
	}
	if err := f.complete(); err != nil {
		return err
	}
	var candidates []*engine.Policy
	if f.policies != nil {
		if candidates, err = newReader(cmd).Policies(f.policies); err != nil {
			return err
		}
	}
	f.scanner.Progress = func(message string) { cmd.PrintErrln(message) }
	config, client, err := f.client()
	if err != nil {
		return err
	}
	defaults := exclusionFlags{platform: true}
	return f.scanner.Connect(ctx, scan.Target{
		Config:         config,
		Client:         client,
		Namespace:      f.namespace,
		Configurations: f.configurations,
		PolicyState:    f.policyState(),
		DefaultExclude: defaults.exclusions(f.namespace),
	}, candidates)
}
