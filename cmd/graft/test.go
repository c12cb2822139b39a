package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"

	"github.com/spf13/cobra"

	"graft.sh/graft/internal/cli/policytest"
)

type testFlags struct {
	exclusionFlags
	home, only, junit string
	verbose           bool
}

func newTestCommand() *cobra.Command {
	var f testFlags
	cmd := &cobra.Command{
		Use:   "test PATH...",
		Short: "Run the test files of policies, with no cluster",
		Long: `Run files of kind Test. PATH is such a file, or a folder to search for them.

The exit code is 1 if a case fails, and 2 if a file cannot be run or there is no case.`,
		Example: "  graft test policies/ --junit report.xml",
		Args:    cobra.MinimumNArgs(1),
		RunE:    f.run,
	}
	cmd.Flags().BoolVarP(&f.verbose, "verbose", "v", false, "also list the cases that pass")
	cmd.Flags().StringVar(&f.only, "run", "", "run only the cases whose name matches this regular expression")
	cmd.Flags().StringVar(&f.junit, "junit", "", "also write the results to this file, as JUnit XML")
	bindHome(cmd, &f.home)
	f.bind(cmd.Flags())
	return cmd
}

func (f *testFlags) run(cmd *cobra.Command, paths []string) error {
	if err := f.validate(); err != nil {
		return err
	}
	only, err := regexp.Compile(f.only)
	if err != nil {
		return fmt.Errorf("--run: %w", err)
	}
	reader := newReader(cmd)
	reader.Home = f.home
	report, err := policytest.Run(cmd.Context(), policytest.Options{Reader: reader, Exclude: f.exclusions(f.home), Only: only}, paths)
	if err != nil {
		return err
	}
	if err := f.print(cmd, report); err != nil {
		return err
	}
	switch ran, failures, broken := report.Count(); {
	case broken > 0:
		return errors.New("some test files cannot be run")
	case ran == 0:
		return errors.New("no case was run")
	case failures > 0:
		return failed(fmt.Errorf("%d of %d cases failed", failures, ran))
	default:
		return nil
	}
}

func (f *testFlags) print(cmd *cobra.Command, report *policytest.Report) error {
	if _, err := fmt.Fprint(cmd.OutOrStdout(), report.Text(f.verbose)); err != nil || f.junit == "" {
		return err
	}
	text, err := report.JUnit()
	if err != nil {
		return err
	}
	return os.WriteFile(f.junit, text, 0o644) //nolint:gosec // a pipeline may read it as another user
}
