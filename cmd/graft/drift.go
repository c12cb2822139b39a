package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"graft.sh/graft/internal/cli/drift"
	"graft.sh/graft/pkg/mutate"
)

type driftFlags struct {
	connection
	names
	scanner  drift.Scanner
	policies []string
	output   string
	fix      bool
	rate     float64
}

func newDriftCommand() *cobra.Command {
	var f driftFlags
	cmd := &cobra.Command{
		Use:   "drift [-p POLICY]",
		Short: "List stored objects that today's policies would change or refuse",
		Long: `List the stored objects that today's policies would change or refuse: those older than
a rule, or admitted during an outage. It reads with your permissions, not Graft's.

With -p it shows what those policies alone would do if they were enforced. They need not
be installed, and may have mode: Warn.

--fix sends the objects that need only new metadata through admission again. Nothing is
ever restarted or deleted. The exit code is 1 if any drift remains.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.complete(); err != nil {
				return err
			}
			if !(f.rate > 0) || f.scanner.PageSize < 1 {
				return errors.New("--rate and --page-size must be more than zero")
			}
			candidates, err := f.readCandidates(cmd)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithCancel(cmd.Context())
			defer cancel()
			f.scanner.Progress = func(message string) { cmd.PrintErrln(message) }
			if err := f.connect(ctx, candidates); err != nil {
				return err
			}
			return failed(f.run(ctx, cmd))
		},
	}
	cmd.Flags().StringArrayVarP(&f.policies, "policy", "p", nil, "a policy file or folder to try, in place of the installed policies; may be repeated")
	cmd.Flags().BoolVar(&f.fix, "fix", false, "re-admit the objects that need only a metadata change")
	cmd.Flags().Float64Var(&f.rate, "rate", 10, "objects to fix each second")
	cmd.Flags().StringVar(&f.scanner.Namespace, "in", "", "scan only this namespace")
	cmd.Flags().Int64Var(&f.scanner.PageSize, "page-size", 500, "objects to read with each request")
	choiceVar(cmd.Flags(), &f.output, "output", "o", "output format", "text", "json")
	f.bindClient(cmd.Flags())
	f.names.bind(cmd.Flags())
	return cmd
}

func (f *driftFlags) readCandidates(cmd *cobra.Command) ([]*mutate.Policy, error) {
	switch {
	case f.policies == nil:
		return nil, nil
	case f.fix:
		return nil, errors.New("--fix goes through the installed policies, so it cannot be used with --policy")
	default:
		return newReader(cmd).Policies(f.policies)
	}
}

func (f *driftFlags) connect(ctx context.Context, candidates []*mutate.Policy) error {
	config, client, err := f.client()
	if err != nil {
		return err
	}
	defaults := exclusionFlags{platform: true}
	return f.scanner.Connect(ctx, drift.Target{
		Config:         config,
		Client:         client,
		Namespace:      f.namespace,
		Configurations: f.configurations,
		PolicyState:    f.policyState(),
		DefaultExclude: defaults.exclusions(f.namespace),
	}, candidates)
}

func (f *driftFlags) run(ctx context.Context, cmd *cobra.Command) error {
	report, err := f.scanner.Scan(ctx)
	if err != nil {
		return err
	}
	// If fixing is interrupted, the report is still printed, to show what was fixed until then.
	var interrupted error
	if f.fix {
		interrupted = f.scanner.Fix(ctx, report, f.rate)
	}
	if f.output == "json" {
		err = writeJSON(cmd.OutOrStdout(), report)
	} else {
		_, err = fmt.Fprint(cmd.OutOrStdout(), report.Text(f.policies == nil))
	}
	err = errors.Join(interrupted, err)
	if err == nil && !report.Clean() {
		err = errors.New("some objects have drifted, or could not be checked")
	}
	return err
}
