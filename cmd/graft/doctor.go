package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"graft.sh/graft/internal/cli/audit"
	"graft.sh/graft/internal/display"
	"graft.sh/graft/pkg/doctor"
)

type doctorFlags struct {
	connection
	files, ignored            []string
	output, failOn, namespace string
	info                      bool
}

func newDoctorCommand() *cobra.Command {
	var f doctorFlags
	cmd := &cobra.Command{
		Use:   "doctor [-f FILE]...",
		Short: "Find the webhooks that can take a cluster down",
		Long: `Audit every mutating and validating webhook, in a cluster or in manifests. Graft need not
be installed. The doctor only lists objects: it reads no Secret, and calls no webhook.`,
		Example: `  graft doctor
  helm template ./chart | graft doctor -f - --ignore single-replica`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.files, "filename", "f", nil, "a file, a folder or - to examine in place of a cluster; may be repeated")
	flags.StringVarP(&f.namespace, "namespace", "n", "default", "with -f, the namespace of objects that name none")
	choiceVar(flags, &f.output, "output", "o", "output format", "table", "json")
	choiceVar(flags, &f.failOn, "fail-on", "", "the least severity that gives exit code 1", "warning", "error", "info", "never")
	flags.BoolVar(&f.info, "info", false, "also show findings of severity info")
	flags.StringSliceVar(&f.ignored, "ignore", nil,
		"leave out a rule, as ID, or as ID:NAME for one webhook or configuration; may be repeated")
	f.bindClient(flags)
	// This fails only for a flag that is not defined.
	_ = cmd.RegisterFlagCompletionFunc("ignore", cobra.FixedCompletions(doctor.IDs(), cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (f *doctorFlags) run(cmd *cobra.Command) error {
	for _, ignored := range f.ignored {
		if id, _, _ := strings.Cut(ignored, ":"); !slices.Contains(doctor.IDs(), id) {
			return fmt.Errorf("--ignore: there is no rule %q%s", id, display.Hint(id, doctor.IDs()))
		}
	}
	snapshot, err := f.snapshot(cmd)
	if err != nil {
		return err
	}
	report := doctor.Examine(snapshot, doctor.Options{Now: time.Now(), Ignore: f.ignored, KubectlFlags: f.kubectlFlags()})
	all := len(report.Findings)
	if !f.info && f.failOn != "info" {
		report.Findings = slices.DeleteFunc(report.Findings, func(found doctor.Finding) bool { return found.Severity == doctor.Info })
	}
	if out := cmd.OutOrStdout(); f.output == "json" {
		err = writeJSON(out, report)
	} else {
		_, err = fmt.Fprint(out, report.Text(wantsColour(out), all-len(report.Findings)))
	}
	if err == nil && f.fails(report) {
		return failed(errors.New("some webhooks need attention"))
	}
	return err
}

// fails reports whether any finding is as severe as --fail-on.
func (f *doctorFlags) fails(report *doctor.Report) bool {
	severities := map[string]doctor.Severity{"info": doctor.Info, "warning": doctor.Warning, "error": doctor.Error}
	least, ok := severities[f.failOn] // "never" is not among them
	return ok && slices.ContainsFunc(report.Findings, func(found doctor.Finding) bool { return found.Severity >= least })
}

func (f *doctorFlags) snapshot(cmd *cobra.Command) (*doctor.Snapshot, error) {
	if f.files == nil {
		_, client, err := f.client()
		if err != nil {
			return nil, err
		}
		return doctor.Gather(cmd.Context(), client.Discovery().RESTClient())
	}
	objects, err := readRendered(newReader(cmd), f.files)
	if err != nil {
		return nil, err
	}
	return audit.Snapshot(objects, f.namespace)
}

func wantsColour(out io.Writer) bool {
	file, ok := out.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}
