package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"

	"graft.sh/graft/internal/cli/installation"
	"graft.sh/graft/internal/cli/status"
)

func newStatusCommand() *cobra.Command {
	var (
		cluster connection
		install names
		output  string
		wait    bool
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Check certificates, replicas and policies, and prove the path with a dry run",
		Long: `Check an installation, and send a dry run through the API server to prove that it
can reach and trust Graft. Nothing is stored. The exit code is 0 only if everything works.

It also checks an operator that uses Graft's certificates. Give the operator's namespace.`,
		Example: "  graft status --wait\n  graft status -n widget-system",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cmp.Or(install.complete(), checkTimeout(timeout)); err != nil {
				return err
			}
			_, client, err := cluster.client()
			if err != nil {
				return err
			}
			ctx, stop := untilInterrupted(cmd.Context()) // the last report is then printed
			defer stop()
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			find := func() (installation.Installation, error) { return install.find(ctx, client, cmd.Flags()) }
			report, err := status.Run(ctx, find, wait)
			if err != nil {
				return err
			}
			if output == "json" {
				err = writeJSON(cmd.OutOrStdout(), report)
			} else {
				err = report.WriteText(cmd.OutOrStdout())
			}
			if err == nil && !report.OK {
				err = errors.New("not every check passed")
			}
			return failed(err)
		},
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "keep checking until everything works")
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long to take at most, with or without --wait")
	choiceVar(cmd.Flags(), &output, "output", "o", "output format", "text", "json")
	cluster.bindClient(cmd.Flags())
	install.bind(cmd.Flags())
	return cmd
}

func checkTimeout(timeout time.Duration) error {
	if timeout <= 0 {
		return errors.New("--timeout must be more than zero")
	}
	return nil
}

func writeJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
