package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"graft.sh/graft/internal/cli/rotate"
	"graft.sh/graft/internal/trust"
)

func newRotateCommand() *cobra.Command {
	var (
		cluster connection
		install names
		request rotate.Request
		timeout time.Duration
		service string
	)
	cmd := &cobra.Command{
		Use:   "rotate",
		Short: "Replace the serving certificate, or the CA",
		Long: `Have the replicas issue a new serving certificate, or with --ca a new CA too.
No admission fails: a new CA is used only after API servers have had time to see it.

Use --now if a key has leaked. It ends trust in every CA so far, at once and for good.
Requests may fail until each replica and API server has caught up.

An external Secret is never written. Have its issuer replace the CA first; --now then
ends trust in the CAs that are no longer in it.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cmp.Or(install.complete(), checkTimeout(timeout)); err != nil {
				return err
			}
			_, client, err := cluster.client()
			if err != nil {
				return err
			}
			if request.Installation, err = install.find(cmd.Context(), client, cmd.Flags()); err != nil {
				return err
			}
			if cmd.Flags().Changed("for") { // an empty variable must not rotate Graft's own
				if request.Installation, err = request.Adopted(cmd.Context(), service); err != nil {
					return err
				}
				if request.Revoke {
					cmd.PrintErrln(rotate.CutOff(cmd.Context(), client, service))
				}
			}
			if err := request.Start(cmd.Context()); err != nil {
				return failed(err)
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			leaf, err := request.Wait(ctx)
			if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				err = fmt.Errorf("the rotation is asked for, but no replica finished it within %s; run graft status", timeout)
			}
			if err != nil {
				return failed(err)
			}
			if request.Follows {
				const revoked = "The CAs that have left Secret %q are revoked. The replicas serve certificate %s.\n"
				_, err = fmt.Fprintf(cmd.OutOrStdout(), revoked, request.Secret, trust.Short(leaf.Fingerprint))
				return err
			}
			next := "The replicas serve it now, unless that CA is still settling."
			switch {
			case request.Revoke:
				next = "Every earlier CA is revoked."
			case service != "":
				next = "The Pods get it once its CA has settled and the kubelet brings it; graft status --wait waits for that."
			case request.CA:
				next = "The replicas serve it after the settle time, and drop the old CA after the grace period."
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Issued certificate %s under CA %s, valid until %s.\n%s\n",
				trust.Short(leaf.Fingerprint), trust.Short(leaf.CA.Fingerprint), leaf.NotAfter.Format(time.RFC3339), next)
			return err
		},
	}
	cmd.Flags().BoolVar(&request.CA, "ca", false, "replace the CA too")
	cmd.Flags().BoolVar(&request.Revoke, "now", false, "replace the CA, and stop trusting the old ones at once")
	cmd.Flags().DurationVar(&timeout, "timeout", time.Minute, "how long to wait for the replicas")
	cmd.Flags().StringVar(&service, "for", "", "an adopted Service, as NAMESPACE/SERVICE, in place of Graft itself")
	cluster.bindClient(cmd.Flags())
	install.bind(cmd.Flags())
	return cmd
}
