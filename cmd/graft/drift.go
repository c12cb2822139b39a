package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/cli/drift"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/serve/caches"
	"graft.sh/graft/internal/serve/policystore"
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

// connect gives the scanner its clients, and the installation's policies and exclusions.
func (f *driftFlags) connect(ctx context.Context) error {
	config, client, err := f.client()
	if err != nil {
		return err
	}
	configs, err := webhookconfig.Read(ctx, client, webhookconfig.Pair(f.configurations))
	if err != nil {
		return err
	}
	if len(configs) == 0 {
		return fmt.Errorf("there is no webhook configuration %q; is Graft installed?", f.configurations)
	}
	s := &f.scanner
	s.Exclude = (&exclusionFlags{platform: true}).exclusions(f.namespace)
	for _, config := range configs {
		if stamp := webhookconfig.ReadStamp(config); stamp != nil && len(config.Entries) > 0 {
			s.Exclude = stamp.Exclude
			break
		}
	}
	if err := f.checkNamespace(ctx, client); err != nil {
		return err
	}
	observed, err := policystore.Observe(ctx, client.CoreV1().ConfigMaps(f.namespace), f.policyState())
	if err != nil {
		return err
	}
	s.Policies, s.Pending, s.Discovery = observed.Policies(), observed.Pending, client.Discovery().RESTClient()
	if s.Objects, err = dynamic.NewForConfig(config); err != nil {
		return err
	}
	config.Timeout = 0 // it would end the watches
	httpClient, err := rest.HTTPClientFor(config)
	if err == nil {
		s.Cluster, err = caches.New(config, httpClient, f.namespace)
	}
	return err
}

// checkNamespace keeps a scan of nothing from passing for a clean one.
func (f *driftFlags) checkNamespace(ctx context.Context, client kubernetes.Interface) error {
	name := f.scanner.Namespace
	if name == "" {
		return nil
	}
	if f.scanner.Exclude.Has(name) {
		return fmt.Errorf("--in: namespace %q is excluded from every policy", name)
	}
	if _, err := client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		return fmt.Errorf("--in: there is no namespace %q", name)
	}
	return nil
}

func (f *driftFlags) run(ctx context.Context, cmd *cobra.Command) error {
	report, err := f.scanner.Scan(ctx)
	if err != nil {
		return err
	}
	var interrupted error // what was fixed until then is still worth showing
	if f.fix {
		interrupted = f.scanner.Fix(ctx, report, f.rate)
	}
	if f.output == "json" {
		err = writeJSON(cmd.OutOrStdout(), report)
	} else {
		_, err = fmt.Fprint(cmd.OutOrStdout(), report.Text())
	}
	if err = errors.Join(interrupted, err); err == nil && !report.Clean() {
		err = errors.New("some objects have drifted, or could not be checked")
	}
	return err
}
