package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"graft.sh/graft/internal/cli/drift"
)

type driftFlags struct {
	connection
	names
	scanner drift.Scanner
	output  string
	fix     bool
	rate    float64
}

func newDriftCommand() *cobra.Command {
	var f driftFlags
	cmd := &cobra.Command{
		Use:   "drift",
		Short: "List stored objects that today's policies would change or refuse",
		Long: `List the stored objects that today's policies would change or refuse: those older than
a rule, or admitted during an outage. It reads with your permissions, not Graft's.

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
			ctx, cancel := context.WithCancel(cmd.Context())
			defer cancel()
			f.scanner.Progress = func(message string) { cmd.PrintErrln(message) }
			if err := f.connect(ctx); err != nil {
				return err
			}
			return failed(f.run(ctx, cmd))
		},
	}
	cmd.Flags().BoolVar(&f.fix, "fix", false, "re-admit the objects that need only a metadata change")
	cmd.Flags().Float64Var(&f.rate, "rate", 10, "objects to fix each second")
	cmd.Flags().StringVar(&f.scanner.Namespace, "in", "", "scan only this namespace")
	cmd.Flags().Int64Var(&f.scanner.PageSize, "page-size", 500, "objects to read with each request")
	choiceVar(cmd.Flags(), &f.output, "output", "o", "output format", "text", "json")
	f.bindClient(cmd.Flags())
	f.names.bind(cmd.Flags())
	return cmd
}

func (f *driftFlags) connect(ctx context.Context) error {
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
	})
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
		_, err = fmt.Fprint(cmd.OutOrStdout(), report.Text())
	}
	err = errors.Join(interrupted, err)
	if err == nil && !report.Clean() {
		err = errors.New("some objects have drifted, or could not be checked")
	}
	return err
}
