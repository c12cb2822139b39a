// Graft is a Kubernetes mutating admission webhook that looks after its own TLS.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

func main() { os.Exit(run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }

// untilInterrupted is for a command that has something to finish when it is told to stop.
// Any other command leaves the signals alone, so that Ctrl-C ends it at once.
func untilInterrupted(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(parent, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	return ctx, stop
}

// The exit codes.
const (
	exitFine   = 0
	exitFailed = 1 // a refusal, a finding or a failed check
	exitUsage  = 2 // bad usage or unreadable input
)

// A failure is an error that exits with exitFailed. All others exit with exitUsage.
type failure struct{ error }

func failed(err error) error {
	if err == nil {
		return nil
	}
	return failure{err}
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	if err == nil {
		return exitFine
	}
	_, _ = fmt.Fprintln(stderr, "graft:", err)
	if errors.As(err, &failure{}) {
		return exitFailed
	}
	return exitUsage
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "graft",
		Short: "A Kubernetes mutating admission webhook that looks after its own TLS",
		Long: `Graft is a Kubernetes mutating admission webhook that looks after its own TLS.

Exit codes: 0 fine; 1 a refusal, a finding or a failed check; 2 bad usage or unreadable input.`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Write policies", []*cobra.Command{newPreviewCommand(), newTestCommand(), newRBACCommand(), newExportCommand()}},
		{"Look at a cluster", []*cobra.Command{newStatusCommand(), newDriftCommand(), newImagesCommand(), newDoctorCommand()}},
		{"Run Graft", []*cobra.Command{newServeCommand(), newAdoptCommand(), newRotateCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title + ":"})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(newVersionCommand())
	// Under this name, kubectl runs the program as a plugin.
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-graft") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl graft"}
	}
	for _, cmd := range root.Commands() {
		completeChoices(cmd)
	}
	return root
}
