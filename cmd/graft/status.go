package main

import (
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"

	"graft.sh/graft/internal/status"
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
can reach and trust Graft. Nothing is stored. The exit code is 0 only if everything works.`,
		Example: "  graft status --wait",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := install.complete(); err != nil {
				return err
			}
			_, client, err := cluster.client()
			if err != nil {
				return err
			}
			ctx, target := cmd.Context(), status.Target{
				Client: client, Namespace: install.namespace, Service: install.service, Secret: install.secret,
				Configurations: install.configurations, CAState: install.caState(), PolicyState: install.policyState(),
			}
			deadline, report := time.Now().Add(timeout), status.Inspect(ctx, target)
			for wait && !report.OK && time.Now().Before(deadline) && ctx.Err() == nil {
				time.Sleep(300 * time.Millisecond)
				report = status.Inspect(ctx, target)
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
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long --wait waits")
	choiceVar(cmd.Flags(), &output, "output", "o", "output format", "text", "json")
	cluster.bindClient(cmd.Flags())
	install.bind(cmd.Flags())
	return cmd
}

func writeJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
