package main

import (
	"os"
	"runtime/debug"
	"strconv"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"

	"graft.sh/graft/internal/control/failover"
	"graft.sh/graft/internal/serve"
	"graft.sh/graft/internal/serve/memory"
	"graft.sh/graft/internal/serve/registration"
)

func newServeCommand() *cobra.Command {
	var flags serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the webhook, its certificates and its registration",
		Long: `Run one replica of Graft. It keeps its own certificates, loads the policies from the
ConfigMaps labelled graft.sh/policy: "true" in its namespace, and writes their entries
into the two webhook configurations, which the manifests ship empty.`,
		Example: `  # Outside the cluster
  graft serve --kubeconfig graft.kubeconfig --url https://graft.corp.example:9443`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := flags.complete(cmd.Flags()); err != nil {
				return err
			}
			config, err := flags.config()
			if err != nil {
				return err
			}
			if err := failover.Configure(config); err != nil {
				return err
			}
			ctx, stop := untilInterrupted(cmd.Context())
			defer stop()
			return failed(serve.Run(ctx, config, flags.options(flags.logger(cmd.ErrOrStderr()))))
		},
	}
	flags.bind(cmd.Flags())
	return cmd
}

func (f *serveFlags) options(log logr.Logger) serve.Options {
	host, _ := os.Hostname() // only a label for people
	return serve.Options{
		Settings: registration.Settings{
			Namespace: f.namespace, Service: f.service, Port: int32(f.servicePort), URL: f.url, Exclude: f.exclusions(f.namespace),
			AdmitNodeCritical: f.admitNodeCritical,
		},
		Configurations: f.configurations,
		PolicyState:    f.policyState(),
		InjectOnly:     f.injectOnly,
		EndpointSettle: f.endpointSettle,
		Certs:          f.certs,
		Server:         f.server,
		Listening:      int32(f.port),
		MetricsAddr:    f.listenAddress(f.metricsPort),
		Memory:         divideMemory(log),
		Version:        version(),
		Pod:            os.Getenv("POD_NAME"),
		Host:           host,
		Log:            log,
		LogDecisions:   f.logDecisions,
		RecordChanges:  f.recordChanges,
		Clock:          newClock(),
	}
}

// divideMemory keeps the heap inside the container's limit, which the manifests
// pass in bytes. Go's own variable, if set, has the last word on the collector.
func divideMemory(log logr.Logger) memory.Budget {
	limit, err := strconv.Atoi(os.Getenv("MEMORY_LIMIT"))
	if err != nil || limit <= 0 {
		return memory.Divide(memory.DefaultLimit)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(int64(limit) / 10 * 7)
	}
	budget := memory.Divide(limit)
	if budget.Total() > limit {
		log.Info("The memory limit is too low to hold every budget at once", "limitMiB", limit>>20, "neededMiB", budget.Total()>>20)
	}
	return budget
}
