package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"graft.sh/graft/internal/cli/drift"
)

type driftFlags struct {
	scanFlags
	output string
	fix    bool
	rate   float64
}

func newDriftCommand() *cobra.Command {
	var f driftFlags
	cmd := &cobra.Command{
		Use:   "drift [-p POLICY]",
		Short: "List stored objects that today's policies would change or refuse",
		Long: `List the stored objects that today's policies would change or refuse: those older than
a rule, or admitted during an outage. It also lists the Pods that their workload would
get otherwise today. It reads with your permissions, not Graft's.

With -p it shows what those policies alone would do if they were enforced. They need not
be installed, and may have mode: Warn.

--fix sends the objects that need only new metadata through admission again. Nothing is
ever restarted or deleted. The exit code is 1 if any drift remains.`,
		Example: `  graft drift --in shop -o name | xargs -r kubectl -n shop rollout restart
  graft drift -o report | kubectl apply --server-side -f -`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case !(f.rate > 0):
				return errors.New("--rate must be more than zero")
			case f.fix && f.policies != nil:
				return errors.New("--fix goes through the installed policies, so it cannot be used with --policy")
			}
			ctx, cancel := context.WithCancel(cmd.Context())
			defer cancel()
			if err := f.connect(ctx, cmd); err != nil {
				return err
			}
			return failed(f.run(ctx, cmd))
		},
	}
	cmd.Flags().BoolVar(&f.fix, "fix", false, "re-admit the objects that need only a metadata change")
	cmd.Flags().Float64Var(&f.rate, "rate", 10, "objects to fix each second")
	choiceVar(cmd.Flags(), &f.output, "output", "o", "output format", "text", "json", "name", "report")
	f.bind(cmd)
	return cmd
}

func (f *driftFlags) run(ctx context.Context, cmd *cobra.Command) error {
	scanner := drift.Scanner{Scanner: f.scanner, KeepsResults: f.output == "report"}
	report, err := scanner.Scan(ctx)
	if err != nil {
		return err
	}
	// If fixing is interrupted, the report is still printed, to show what was fixed until then.
	var interrupted error
	if f.fix {
		interrupted = scanner.Fix(ctx, report, f.rate)
	}
	err = errors.Join(interrupted, f.print(cmd, report))
	if err == nil && !report.Clean() {
		err = errors.New("some objects have drifted, or could not be checked")
	}
	return err
}

func (f *driftFlags) print(cmd *cobra.Command, report *drift.Report) (err error) {
	var text, remarks string
	switch f.output {
	case "json":
		return writeJSON(cmd.OutOrStdout(), report)
	case "name":
		text, remarks, err = report.Names()
	case "report":
		remarks = report.Remarks()
		text, err = report.OpenReports()
	default:
		text = report.Text(f.policies == nil)
	}
	if cmd.PrintErr(remarks); err == nil {
		_, err = fmt.Fprint(cmd.OutOrStdout(), text)
	}
	return err
}
